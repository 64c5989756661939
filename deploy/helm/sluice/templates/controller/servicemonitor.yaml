{{- if and .Values.controller.enabled .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sluice.controller.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "sluice.controller.labels" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.controller.adminPort | int }}, targetPort: admin}
---
# Its job is named after the Service, which keeps it out of the gateway's alerts.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sluice.controller.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "sluice.controller.labels" . | nindent 6 }}
  endpoints:
    - {port: admin, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
