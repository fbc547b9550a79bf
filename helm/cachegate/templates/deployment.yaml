{{- $name := include "cachegate.fullname" . }}
{{- $replicas := include "cachegate.replicas" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "cachegate.metadata" (list . (include "cachegate.fleetSuffix" .)) | nindent 2 }}
  annotations:
    cachegate/redis-prefix: {{ include "cachegate.prefix" . | quote }}
    {{- if and $replicas .Values.autoscaling.enabled }}
    cachegate/repeats-replicas: "true"
    {{- end }}
spec:
  {{- with $replicas }}
  replicas: {{ . }}
  {{- end }}
  strategy:
    {{- if .Values.config.redis }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  {{- /* A new pod must be in DNS before an old one stops, and CoreDNS commonly caches for 30 s. */}}
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "cachegate.fleetLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "cachegate.fleetLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include "cachegate.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "cachegate.podSpec" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      affinity: {{- include "cachegate.affinity" . | nindent 8 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "cachegate.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - name: cachegate
          {{- include "cachegate.container" . | nindent 10 }}
          args: [serve, --config, /etc/cachegate/config/cachegate.yaml]
          env:
            - {name: CACHEGATE_LOG_FORMAT, value: {{ .Values.logFormat }}}
            {{- include "cachegate.clientEnv" (list . "127.0.0.1") | nindent 12 }}
            {{- if .Values.tracing.otlpEndpoint }}
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote .Values.tracing.otlpEndpoint }}}
            - {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: {{ quote .Values.tracing.protocol }}}
            - {name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio}
            - {name: OTEL_TRACES_SAMPLER_ARG, value: {{ quote .Values.tracing.sampleRatio }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- range $protocol, $port := .Values.ports }}
            - {name: {{ $protocol }}, containerPort: {{ int $port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- /* Whole folders: the kubelet never updates a subPath mount. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/cachegate/config, readOnly: true}
            - {name: namespaces, mountPath: /etc/cachegate/namespaces, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/cachegate/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "cachegate.fleetName" . }}}}
        - {name: namespaces, configMap: {name: {{ $name }}-namespaces}}
        {{- with .Values.tls.existingSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
