# One instance with its journal on a disk, and no Kafka. See docs/deploying.md.
apiVersion: v1
kind: Service
metadata:
  name: contraflow-gateway
spec:
  selector: { app: contraflow-gateway }
  ports:
    - { name: api, port: 7117 }
    - { name: mqtt, port: 1883 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: contraflow-gateway
spec:
  # A second would keep state of its own. To spread a workflow over pods, see nodes.yaml.
  replicas: 1
  serviceName: contraflow-gateway
  selector:
    matchLabels: { app: contraflow-gateway }
  template:
    metadata:
      labels: { app: contraflow-gateway }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        # Otherwise each start would make the file of tokens readable by the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: contraflow
          image: contraflow-fleet:1 # your own, from deploy/docker/Dockerfile
          args: [run, fleet.yaml, --host=0.0.0.0, --workers=2, --worker-memory=256, --data-dir=/data/contraflow]
          # CONTRAFLOW_TOKEN, and the variables that the workflow reads.
          envFrom:
            - secretRef: { name: contraflow-gateway }
          ports:
            - { name: api, containerPort: 7117 }
            - { name: mqtt, containerPort: 1883 }
          # This answers during recovery too, so a long replay is not taken for a hang.
          livenessProbe:
            httpGet: { path: /healthz, port: api }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: api }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        # Keep it above the workflow's budgets; see docs/disk.md.
        resources:
          requests: { storage: 20Gi }
