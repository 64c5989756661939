# Caps the watches of each service account in one namespace, for a client that leaks them.
apiVersion: sluice.dev/v1alpha1
kind: RequestRule
metadata:
  name: cap-watches
spec:
  match:
    rules:
      - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: monitoring, name: "*"}}]
        resourceRules:
          - {verbs: [watch], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
  except:
    # Lease renewals and node heartbeats: holding those back would cost leaders and nodes.
    - rules:
        - subjects: [{kind: Group, group: {name: "*"}}]
          resourceRules:
            - {verbs: [get, create, update, patch], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: ["*"]}
        - subjects: [{kind: Group, group: {name: "system:nodes"}}]
          resourceRules:
            - {verbs: [get, update, patch], apiGroups: [""], resources: [nodes, nodes/status], clusterScope: true}
  action:
    maxOpen: {limit: 100, by: User}
