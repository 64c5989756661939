# Runs a Deployment on the cluster of claims.yaml, beside a copy of its database's Secret.
apiVersion: cloud.sluice.dev/v1alpha1
kind: Workload
metadata:
  name: blog
spec:
  clusterSelector:
    matchLabels: {stage: production}
  targetNamespace: blog
  claims:
    - {kind: MySQLInstance, name: blog-database}
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: blog}
      spec:
        selector:
          matchLabels: {app: blog}
        template:
          metadata:
            labels: {app: blog}
          spec:
            containers:
              - name: blog
                image: registry.example/blog:1
                envFrom:
                  - {prefix: DATABASE_, secretRef: {name: blog-database}}
