# What a tenant writes, in a namespace of its own. Each claim gets a Secret there once it is ready:
#   kubectl apply -f config/cloud/claims.yaml && kubectl get sluice
#
# A claim without a classRef takes the default class for its kind.
apiVersion: cloud.sluice.dev/v1alpha1
kind: MySQLInstance
metadata:
  name: blog-database # Also its Secret's name, with endpoint, port, username and password.
spec:
  engineVersion: "8" # Met by a class with 8.0 or 8.4.
  storageGB: 20 # It may grow, up to the class's maxStorageGB.
---
apiVersion: cloud.sluice.dev/v1alpha1
kind: PostgreSQLInstance
metadata:
  name: orders
spec:
  secretName: orders-database
---
apiVersion: cloud.sluice.dev/v1alpha1
kind: RedisCluster
metadata:
  name: page-cache
---
apiVersion: cloud.sluice.dev/v1alpha1
kind: Bucket
metadata:
  name: photos
---
apiVersion: cloud.sluice.dev/v1alpha1
kind: KubernetesCluster
metadata:
  name: production
  labels: {stage: production} # Workloads choose a cluster by these.
spec:
  sharedWith: [team-b] # Its Workloads may run here as guests, if they name this namespace too.
