{{- if not .Values.hostUser }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sluice.gateway.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "sluice.gateway.labels" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: {{ include "sluice.gateway.port" . }}}
{{- end }}
