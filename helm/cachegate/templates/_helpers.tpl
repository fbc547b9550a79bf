{{/* Short enough to take the longest suffix, "-namespaces". */}}
{{- define "cachegate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-cachegate" .Release.Name) (contains "cachegate" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "cachegate.releaseLabels" -}}
app.kubernetes.io/name: cachegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cachegate.selectorLabels" -}}
{{ include "cachegate.releaseLabels" . }}
app.kubernetes.io/component: gateway
{{- end }}

{{- define "cachegate.testLabels" -}}
{{ include "cachegate.releaseLabels" . }}
app.kubernetes.io/component: test
{{- end }}

{{/* Takes (list $ SUFFIX), and optionally more labels. */}}
{{- define "cachegate.metadata" -}}
{{- $ := first . -}}
name: {{ include "cachegate.fullname" $ }}{{ index . 1 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "cachegate.releaseLabels" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
  {{- range compact (slice . 2) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "cachegate.maxPods" -}}
{{ ternary .Values.autoscaling.maxReplicas .Values.replicaCount .Values.autoscaling.enabled | int }}
{{- end }}

{{- define "cachegate.host" -}}
{{ include "cachegate.fullname" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The `job` label of this release's metrics. */}}
{{- define "cachegate.job" -}}
{{ .Release.Namespace }}/{{ include "cachegate.fullname" . }}
{{- end }}

{{- define "cachegate.authIsOff" -}}
{{ if kindIs "string" .Values.config.auth }}true{{ end }}
{{- end }}

{{/* Empty when the chart adds no client. */}}
{{- define "cachegate.tokenSecret" -}}
{{- if and .Values.token.enabled (not (include "cachegate.authIsOff" .)) -}}
{{ .Values.token.existingSecret | default (printf "%s-token" (include "cachegate.fullname" .)) }}
{{- end -}}
{{- end }}

{{/* Takes (list $ HOST). Lets `cachegate status` and the other clients call the gateway there. */}}
{{- define "cachegate.clientEnv" -}}
{{- $ := first . -}}
- {name: CACHEGATE_ADDR, value: "{{ last . }}:{{ int $.Values.ports.grpc }}"}
{{- with include "cachegate.tokenSecret" $ }}
- name: CACHEGATE_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: token}
{{- end }}
{{- if $.Values.tls.existingSecret }}
- {name: CACHEGATE_SERVER_NAME, value: {{ include "cachegate.host" $ }}}
- {name: CACHEGATE_CA, value: /etc/cachegate/tls/ca.crt}
{{- end }}
{{- if $.Values.tls.mutual }}
- {name: CACHEGATE_CERT, value: /etc/cachegate/tls/tls.crt}
- {name: CACHEGATE_CERT_KEY, value: /etc/cachegate/tls/tls.key}
{{- end }}
{{- end }}

{{/* What the gateway's pods and the test's share. */}}
{{- define "cachegate.podSpec" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "cachegate.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/* A Service's port for each protocol that is on. */}}
{{- define "cachegate.callerPorts" -}}
{{- $plain := dict "grpc" "kubernetes.io/h2c" "resp" "tcp" "http" "http" -}}
{{- range $name, $port := omit .Values.ports "admin" }}
- name: {{ $name }}
  port: {{ int $port }}
  targetPort: {{ $name }}
  appProtocol: {{ empty $.Values.tls.existingSecret | ternary (get $plain $name) "tls" }}
{{- end }}
{{- end }}

{{/* cachegate.yaml */}}
{{- define "cachegate.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := set $config "listen" (printf "%s:%d" .Values.listenHost (int .Values.ports.grpc)) -}}
{{- $_ = set $config "admin_listen" (printf "%s:%d" .Values.listenHost (int .Values.ports.admin)) -}}
{{- range $name, $port := pick .Values.ports "resp" "http" -}}
  {{- $_ = set $config $name (set (get $config $name | default dict) "listen" (printf "%s:%d" $.Values.listenHost (int $port))) -}}
{{- end -}}
{{- $_ = set $config "namespaces_dir" "/etc/cachegate/namespaces" -}}
{{- if not $config.origins -}}
  {{- /* The gateway wants an origin. One that no policy names lets a bare install start. */ -}}
  {{- $_ = set $config "origins" (dict "unused" (dict "url" "sqlite:/dev/null")) -}}
{{- end -}}
{{- if not $config.redis -}}
  {{- $_ = unset $config "redis" -}}
  {{- /* An evicted pod's replacement starts at once, so the old one must not go on taking calls. */ -}}
  {{- $_ = set $config "shutdown" (set ($config.shutdown | default dict) "delay" "0s") -}}
{{- end -}}
{{- if .Values.tls.existingSecret -}}
  {{- $_ = set $config "tls" (dict "cert" "/etc/cachegate/tls/tls.crt" "key" "/etc/cachegate/tls/tls.key") -}}
  {{- if .Values.tls.mutual -}}
    {{- $_ = set $config.tls "client_ca" "/etc/cachegate/tls/ca.crt" -}}
  {{- end -}}
{{- end -}}
{{- if include "cachegate.tokenSecret" . -}}
  {{- $client := dict "name" "chart" "token" "${CACHEGATE_TOKEN}" "read" (list "*") "invalidate" (list "*") "admin" true -}}
  {{- $auth := $config.auth | default dict -}}
  {{- $_ = set $config "auth" (set $auth "clients" (append ($auth.clients | default list) $client)) -}}
{{- end -}}
{{- with include "cachegate.connectionsThatFit" . -}}
  {{- if kindIs "invalid" ($config.connections).max -}}
    {{- $default := ($.Files.Get "files/config.schema.json" | fromJson).properties.connections.properties.max.default -}}
    {{- $_ = set $config "connections" (set ($config.connections | default dict) "max" (min . $default)) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{/* In MiB, what the gateway may take before its connections are counted. */}}
{{- define "cachegate.baseMemory" -}}
{{- $default := (.Files.Get "files/config.schema.json" | fromJson).properties.l1.properties.capacity.default -}}
{{- $capacity := include "cachegate.bytes" (list "config.l1.capacity" ((.Values.config.l1).capacity | default $default)) -}}
{{- divf $capacity 1048576 | mulf 1.5 | addf 64 -}}
{{- end }}

{{/* How many connections of 64 KiB the memory limit has room for. Empty without a limit, or if `l1.capacity` is
a ${NAME}, which the checks refuse. */}}
{{- define "cachegate.connectionsThatFit" -}}
{{- $isKnown := not (contains "${" (toString (.Values.config.l1).capacity)) -}}
{{- with and $isKnown ((.Values.resources).limits).memory -}}
  {{- $limit := divf (include "cachegate.quantity" (list "resources.limits.memory" .)) 1048576 -}}
  {{- subf $limit (include "cachegate.baseMemory" $) | mulf 16 | floor | int64 -}}
{{- end -}}
{{- end }}
