# kubectl -n default patch service kubernetes --patch-file deploy/traffic/by-selector.yaml
# Leads the Service to the ready gateway Pods in `default`: the chart's release `sluice`, or the static Pods.
spec:
  selector:
    app.kubernetes.io/name: sluice
    app.kubernetes.io/instance: sluice
    app.kubernetes.io/component: gateway
  ports:
    - {name: https, port: 443, targetPort: https}
