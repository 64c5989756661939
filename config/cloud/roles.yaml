# What tenants need. Whoever has the built-in role admin, edit or view in a namespace gains these there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-tenant-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Not their status, which is the controller's record of what it has bound and placed.
  - apiGroups: [cloud.sluice.dev]
    resources: [buckets, kubernetesclusters, mysqlinstances, postgresqlinstances, redisclusters, workloads]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-tenant-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [cloud.sluice.dev]
    resources: [buckets, kubernetesclusters, mysqlinstances, postgresqlinstances, redisclusters, workloads]
    verbs: [get, list, watch]
---
# Shows tenants which classes there are, and with them every class's parameters and allowedNamespaces:
#   kubectl create clusterrolebinding sluice-class-view --clusterrole sluice-class-view --group system:authenticated
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-class-view
rules:
  - {apiGroups: [cloud.sluice.dev], resources: [resourceclasses], verbs: [get, list, watch]}
