{{/* Short enough for every suffix that the chart adds. */}}
{{- define "sluice.fullname" -}}
{{- contains "sluice" .Release.Name | ternary .Release.Name (printf "%s-sluice" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "sluice.releaseLabels" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}
