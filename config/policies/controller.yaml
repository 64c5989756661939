# Keeps sluice-controller's Lease apart from its work, and both apart from tenants. The Helm chart makes the same objects.
# Apply it to the cluster, and give it to any gateway that does not run with --policy-from-cluster.
#
#   sluice explain --policy config/policies/controller.yaml --user system:serviceaccount:sluice-system:sluice-controller \
#     PUT /apis/coordination.k8s.io/v1/namespaces/sluice-system/leases/sluice-controller
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: sluice-controller
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: sluice-controller-lease
spec:
  matchingPrecedence: 150
  priorityLevelConfiguration: {name: leader-election} # A built-in level.
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: sluice-system, name: sluice-controller}}
      resourceRules:
        - verbs: [get, create, update]
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [sluice-system]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: sluice-controller
spec:
  matchingPrecedence: 151
  priorityLevelConfiguration: {name: sluice-controller}
  distinguisherMethod: {type: ByNamespace} # The work for each tenant is a flow of its own.
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: sluice-system, name: sluice-controller}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], clusterScope: true, namespaces: ["*"]}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
