# The API of the nodes that always run.
apiVersion: v1
kind: Service
metadata:
  name: contraflow
spec:
  clusterIP: None
  selector: { app: contraflow, site: home }
  ports:
    - { name: api, port: 7117 }
---
# These always run, so that some node is there to ask for more.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: contraflow-home
spec:
  replicas: 2
  serviceName: contraflow
  # Otherwise a pod that never comes up holds back all the others.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: contraflow, site: home }
  template:
    metadata:
      labels: { app: contraflow, site: home }
    spec:
      serviceAccountName: contraflow
      # A node gives its readers 20 s to drain, then its tasks 20 s, and then leaves its groups.
      terminationGracePeriodSeconds: 90
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: node
          image: contraflow-fleet:1 # your own: see docs/cluster.md
          workingDir: /app
          # With no shell or npx between, SIGTERM reaches the node.
          command: [node_modules/.bin/contraflow]
          args:
            - node
            - fleet.yaml
            - --name=$(POD_NAME)
            - --site=home
            - --slots=16
            - --workers=2
            - --host=0.0.0.0
            - --data-dir=/data
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: CONTRAFLOW_TOKEN
              valueFrom: { secretKeyRef: { name: contraflow, key: token } }
          ports:
            - { name: api, containerPort: 7117 }
          readinessProbe:
            httpGet: { path: /readyz, port: api }
          resources:
            requests: { cpu: "2", memory: 1Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
      # State is in Kafka, so a node needs no disk that lasts.
      volumes:
        - { name: data, emptyDir: {} }
---
# The scheduler sets the replicas of this one.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: contraflow-burst
spec:
  replicas: 0
  serviceName: contraflow
  # Otherwise a pod that never comes up holds back all the others.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: contraflow, site: burst }
  template:
    metadata:
      labels: { app: contraflow, site: burst }
    spec:
      serviceAccountName: contraflow
      # A node gives its readers 20 s to drain, then its tasks 20 s, and then leaves its groups.
      terminationGracePeriodSeconds: 90
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: node
          image: contraflow-fleet:1 # your own: see docs/cluster.md
          workingDir: /app
          # With no shell or npx between, SIGTERM reaches the node.
          command: [node_modules/.bin/contraflow]
          args:
            - node
            - fleet.yaml
            - --name=$(POD_NAME)
            - --site=burst
            - --slots=16
            - --workers=2
            - --host=0.0.0.0
            - --data-dir=/data
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: CONTRAFLOW_TOKEN
              valueFrom: { secretKeyRef: { name: contraflow, key: token } }
          ports:
            - { name: api, containerPort: 7117 }
          readinessProbe:
            httpGet: { path: /readyz, port: api }
          resources:
            requests: { cpu: "2", memory: 1Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
      # State is in Kafka, so a node needs no disk that lasts.
      volumes:
        - { name: data, emptyDir: {} }
