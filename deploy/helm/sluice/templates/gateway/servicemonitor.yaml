{{- if and .Values.serviceMonitor.enabled (not .Values.hostUser) }}
# Apart from the main Service, so that a balancer in front of that never exposes the admin port.
apiVersion: v1
kind: Service
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "sluice.fullname" . }}-metrics
  labels:
    {{- include "sluice.gateway.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "sluice.gateway.labels" . | nindent 4 }}
  ports:
    - {name: admin, port: {{ .Values.ports.admin | int }}, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sluice.gateway.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alerts and the dashboard expect job="sluice".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "sluice.gateway.labels" . | nindent 6 }}
  endpoints:
    - {port: admin, path: /metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
