{{/* Each takes (list PATH VALUE) and gives a number, or fails. The first two accept the gateway's spellings. */}}

{{- define "cachegate.seconds" -}}
{{- $units := dict
  "nanos|nsec|ns" 1e-9 "usec|us|µs" 1e-6 "millis|msec|ms" 1e-3 "seconds?|secs?|s" 1 "minutes?|mins?|m" 60
  "hours?|hrs?|h" 3600 "days?|d" 86400 "weeks?|wks?|w" 604800 "months?" 2630016 "years?|yrs?|y" 31557600 -}}
{{- $written := last . | toString | replace " " "" | trim -}}
{{- $unread := lower $written -}}
{{- $seconds := 0 -}}
{{- range $term := regexFindAll `[0-9]+(\.[0-9]+)?\pL+` $unread -1 -}}
  {{- range $names, $factor := $units -}}
    {{- if regexMatch (printf `[0-9](%s)$` $names) $term -}}
      {{- $seconds = addf $seconds (mulf (regexFind `[0-9.]+` $term) $factor) -}}
      {{- $unread = trimPrefix $term $unread -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- /* The gateway refuses `M`, which could be minutes or months. */ -}}
{{- if or (not $written) (and $unread (ne $written "0")) (regexMatch `[0-9]M([0-9]|$)` $written) -}}
  {{- fail (printf "%s must be a duration with its unit, such as 250ms, 30s, 5m or 1h 30m" (first .)) -}}
{{- end -}}
{{- $seconds -}}
{{- end }}

{{- define "cachegate.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 -}}
{{- $written := last . | toString | trim | lower -}}
{{- $number := regexFind `^[0-9]+(\.[0-9]+)?(e\+?[0-9]+)?` $written -}}
{{- $unit := trimPrefix $number $written | trim | trimSuffix "b" -}}
{{- if not (and $number (hasKey $units $unit)) -}}
  {{- fail (printf "%s must be a size such as 512KiB, 256MiB or 1GB" (first .)) -}}
{{- end -}}
{{- mulf $number (get $units $unit) | int64 -}}
{{- end }}

{{/* Kubernetes writes a size as the gateway does, except that its `m` is a thousandth. */}}
{{- define "cachegate.quantity" -}}
{{- $written := last . | toString -}}
{{- if hasSuffix "m" $written -}}
  {{- divf (trimSuffix "m" $written) 1000 | int64 -}}
{{- else -}}
  {{- include "cachegate.bytes" . -}}
{{- end -}}
{{- end }}
