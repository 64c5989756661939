# Gives one tenant a priority level of its own, so that however hard it works, it leaves the others their seats.
#
#   sluice explain --policy config/policies/tenant.yaml --user system:serviceaccount:team-a:app GET /api/v1/pods
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: team-a
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20 # The built-in levels have 245 between them.
    lendablePercent: 50 # Others may use half of its seats while it does not.
    borrowingLimitPercent: 100 # It may grow to twice its size while others are idle.
    limitResponse:
      type: Queue
      queuing: {queues: 32, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: team-a
spec:
  matchingPrecedence: 5000 # Lower goes first. The built-in schema for all service accounts is at 9000.
  priorityLevelConfiguration: {name: team-a}
  distinguisherMethod: {type: ByUser} # Within the level, each account and person gets a fair share.
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: team-a, name: "*"}}
        - {kind: Group, group: {name: team-a}}
      resourceRules:
        # "*" in namespaces does not cover requests that have no namespace; clusterScope does.
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
