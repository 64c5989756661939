# Slows one program down. A user agent is self-declared, so this restrains a careless client and not a hostile one.
apiVersion: sluice.dev/v1alpha1
kind: RequestRule
metadata:
  name: slow-user-agent
spec:
  match:
    userAgents: ["backup/*"]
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
    rateLimit: {perSecond: 5, burst: 10, by: User}
