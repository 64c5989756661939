{{- if .Values.flowSchema.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  {{- include "sluice.gateway.clusterMetadata" . | nindent 2 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowSchema.nominalConcurrencyShares | int }}
    # The API server takes up to 10 s to get lent seats back, and a flood is just when they are needed.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 8, handSize: 4, queueLengthLimit: 50}
---
# The server classifies after impersonation, so requests that the gateway forwards for others do not match.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "sluice.gateway.clusterMetadata" . | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: {{ include "sluice.fullname" . }}}
  matchingPrecedence: {{ .Values.flowSchema.matchingPrecedence | int }}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- if .Values.hostUser }}
        - {kind: User, user: {name: {{ .Values.hostUser | quote }}}}
        {{- else }}
        - {kind: ServiceAccount, serviceAccount: {namespace: {{ .Release.Namespace | quote }}, name: {{ include "sluice.fullname" . }}}}
        {{- end }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], clusterScope: true, namespaces: ["*"]}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
    # The gateway's test that the server takes its word for a caller.
    - subjects:
        - {kind: User, user: {name: "sluice:probe"}}
      resourceRules:
        - {verbs: [create], apiGroups: [authentication.k8s.io], resources: [selfsubjectreviews], clusterScope: true}
{{- end }}
