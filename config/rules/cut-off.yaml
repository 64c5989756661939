# Cuts one client off now, with the watches, logs and shells that it has open.
# Add a time, as in expiresAt: 2030-01-01T00:00:00Z, so that the rule cannot be forgotten.
apiVersion: sluice.dev/v1alpha1
kind: RequestRule
metadata:
  name: cut-off
spec:
  match:
    condition: request.user == 'system:serviceaccount:team-a:runaway'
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
    deny:
      message: cut off by the platform team
      closeStreams: true
