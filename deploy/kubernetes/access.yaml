# All that the kubernetes provider needs: to set the replicas of one StatefulSet.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: contraflow
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: contraflow-scaler
rules:
  - apiGroups: [apps]
    resources: [statefulsets/scale] # or deployments/scale
    resourceNames: [contraflow-burst]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: contraflow-scaler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: contraflow-scaler
subjects:
  - kind: ServiceAccount
    name: contraflow
