{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "cachegate.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "cachegate.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty `from` would admit everybody. */}}
  ingress:
    - ports:
        {{- range $protocol, $_ := omit .Values.ports "admin" }}
        - port: {{ $protocol }}
        {{- end }}
      from:
        - podSelector:
            matchLabels: {{- include "cachegate.testLabels" . | nindent 14 }}
        {{- with .Values.networkPolicy.grpcFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- with .Values.networkPolicy.adminFrom }}
    - ports: [{port: admin}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
