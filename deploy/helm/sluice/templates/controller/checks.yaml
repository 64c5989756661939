{{- /* This renders nothing. */ -}}
{{- if .Values.controller.enabled }}
  {{- if ne .Values.mode "fronting" }}
    {{- fail "the controller reaches the API through the gateway: controller.enabled needs mode: fronting" }}
  {{- end }}
  {{- if and (include "sluice.controller.server" .) (not .Values.tls.caBundle) (not .Values.tls.certManager.enabled) }}
    {{- fail "the controller must trust the gateway's certificate: set tls.caBundle or tls.certManager.enabled" }}
  {{- end }}
  {{- range .Values.controller.extraArgs }}
    {{- if regexMatch "^--(kubeconfig|namespace|admin-listen|log-format|leader-elect)(=|$)" . }}
      {{- fail (printf "controller.extraArgs has %s, which is the chart's to decide" .) }}
    {{- end }}
  {{- end }}
{{- end }}
