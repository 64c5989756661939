# system:masters is exempt from flow control, so one script with an admin certificate can take the whole server.
# This queues it like any other user. A break-glass group still reaches discovery and RequestRules at once.
apiVersion: sluice.dev/v1alpha1
kind: RequestRule
metadata:
  name: restrain-admin
spec:
  match:
    condition: request.user == 'ci-admin' && 'system:masters' in request.groups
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
    priorityLevel: global-default
