# Lets a Spark driver start and remove its executors.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cmlmi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cmlmi
rules:
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cmlmi
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cmlmi
subjects:
  - kind: ServiceAccount
    name: cmlmi
