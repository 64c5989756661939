{{- if and .Values.controller.enabled (include "sluice.controller.server" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.controller.metadata" . | nindent 2 }}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: gateway
    contexts: [{name: gateway, context: {cluster: gateway, user: pod}}]
    clusters: [{name: gateway, cluster: {server: "{{ include "sluice.controller.server" . }}", certificate-authority: ca.crt}}]
    users: [{name: pod, user: {tokenFile: token}}]
  {{- with .Values.tls.caBundle }}
  ca.crt: {{ . | quote }}
  {{- end }}
{{- end }}
