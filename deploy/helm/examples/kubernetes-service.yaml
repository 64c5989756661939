# For all Pods, once the Service default/kubernetes leads here. Install it in the namespace `default`.
image: {repository: registry.example/sluice}
flowControl: observe
behindKubernetesService: true
upstream: ["https://192.0.2.11:6443", "https://192.0.2.12:6443", "https://192.0.2.13:6443"]
replicas: 3
hostNetwork: true
priorityClassName: system-cluster-critical
nodeSelector: {node-role.kubernetes.io/control-plane: ""}
# Nodes are not ready until their network agent has reached the API, which is through these Pods.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
