{{- define "sluice.gateway.labels" -}}
{{ include "sluice.releaseLabels" . }}
app.kubernetes.io/component: gateway
{{- end -}}

{{/* The metadata of a cluster-scoped object that has the release's full name. */}}
{{- define "sluice.gateway.clusterMetadata" -}}
name: {{ include "sluice.fullname" . }}
labels:
  {{- include "sluice.gateway.labels" . | nindent 2 }}
{{- end -}}

{{- define "sluice.gateway.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "sluice.gateway.clusterMetadata" . }}
{{- end -}}

{{- define "sluice.gateway.tlsSecret" -}}
{{- .Values.tls.secretName | default (printf "%s-tls" (include "sluice.fullname" .)) -}}
{{- end -}}

{{/* Takes the chart's context and a key of `ports`. */}}
{{- define "sluice.gateway.address" -}}
{{- $values := (first .).Values -}}
{{- printf (contains ":" $values.bindAddress | ternary "[%s]:%d" "%s:%d") $values.bindAddress (get $values.ports (last .) | int) -}}
{{- end -}}

{{/* The name of the container's port to which the Service leads. */}}
{{- define "sluice.gateway.port" -}}
{{- eq .Values.mode "webhook" | ternary "webhook" "https" -}}
{{- end -}}

{{- define "sluice.gateway.subject" -}}
{{- if .Values.hostUser -}}
{apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ .Values.hostUser | quote }}}
{{- else -}}
{kind: ServiceAccount, namespace: {{ .Release.Namespace | quote }}, name: {{ include "sluice.fullname" . }}}
{{- end -}}
{{- end -}}

{{- define "sluice.gateway.injectCA" -}}
cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "sluice.fullname" . }}
{{- end -}}
