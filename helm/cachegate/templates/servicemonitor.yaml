{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "cachegate.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cachegate.releaseLabels" . | nindent 6 }}
      cachegate/service: headless
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # Otherwise the Kubernetes namespace would replace the gateway's own `namespace` label.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "cachegate.job" . | quote }}}
{{- end }}
