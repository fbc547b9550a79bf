apiVersion: v1
kind: Service
metadata: {{- include "cachegate.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "cachegate.selectorLabels" . | nindent 4 }}
  ports: {{- include "cachegate.callerPorts" . | trim | nindent 4 }}
---
# Resolves to every ready pod, for clients that balance calls themselves and for Prometheus.
apiVersion: v1
kind: Service
metadata: {{- include "cachegate.metadata" (list . "-headless" (dict "cachegate/service" "headless")) | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "cachegate.selectorLabels" . | nindent 4 }}
  ports: {{- include "cachegate.callerPorts" . | trim | nindent 4 }}
    - {name: admin, port: {{ int .Values.ports.admin }}, targetPort: admin, appProtocol: http}
