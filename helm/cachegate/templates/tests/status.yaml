{{- /* Without the chart's client, the test has no token to call with. */}}
{{- if or (include "cachegate.tokenSecret" .) (include "cachegate.authIsOff" .) -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "cachegate.fullname" . }}-test
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "cachegate.testLabels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "cachegate.podSpec" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: status
      {{- include "cachegate.container" . | nindent 6 }}
      args: [status]
      env: {{- include "cachegate.clientEnv" (list . (include "cachegate.host" .)) | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 64Mi}
        limits: {cpu: 500m, memory: 64Mi}
      {{- with .Values.tls.existingSecret }}
      volumeMounts:
        - {name: tls, mountPath: /etc/cachegate/tls, readOnly: true}
  volumes:
    - {name: tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
{{- end }}
