{{- if not .Values.hostUser }}
{{- $settings := merge (dict "flowControl" .Values.flowControl "policy" (list "policy.yaml")) .Values.config }}
{{- if .Values.upstream }}
{{- $_ := set $settings "upstream" .Values.upstream }}
{{- end }}
{{- /* A gateway that does not follow the cluster would not see the controller's FlowSchemas. */}}
{{- $policy := .Values.policy }}
{{- if not .Values.policyFromCluster }}
{{- $given := dict }}
{{- range $policy }}
{{- $_ := set $given (print .kind "/" .metadata.name) true }}
{{- end }}
{{- range (include "sluice.controller.policy" . | fromYaml).items }}
{{- if not (hasKey $given (print .kind "/" .metadata.name)) }}
{{- $policy = append $policy . }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.gateway.metadata" . | nindent 2 }}
data:
  sluice.yaml: |
    {{- toYaml $settings | nindent 4 }}
  policy.yaml: |
    {{- toYaml (dict "apiVersion" "v1" "kind" "List" "items" $policy) | nindent 4 }}
  {{- if and (eq .Values.mode "aggregated") .Values.aggregated.caBundle }}
  extension-ca.crt: {{ .Values.aggregated.caBundle | quote }}
  {{- end }}
  {{- if and (eq .Values.mode "webhook") .Values.webhook.clientCABundle }}
  webhook-client-ca.crt: {{ .Values.webhook.clientCABundle | quote }}
  {{- end }}
{{- end }}
