# Keeps an operator's leader election out of the queues that its own work fills. The built-in policy does this only
# for kube-system.
#
#   sluice explain --policy config/policies/operator-leases.yaml --user system:serviceaccount:operators:backup \
#     PUT /apis/coordination.k8s.io/v1/namespaces/operators/leases/backup
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: operator-leases
spec:
  matchingPrecedence: 200
  priorityLevelConfiguration: {name: leader-election} # A built-in level.
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: operators, name: "*"}}
      resourceRules:
        - verbs: [get, create, update]
          apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [operators]
