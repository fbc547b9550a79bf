{{/*
Checks the config and the policies against the gateway's own JSON Schemas, of which files/ holds copies.

values.schema.json cannot: it sees a policy from --set-file as text, and would refuse spellings that the gateway takes,
such as "16" or `Mutex`. No message repeats a value, since any could be a secret.
*/}}

{{/* Takes (list PATH VALUE SCHEMA). */}}
{{- define "cachegate.checkValue" -}}
{{- $path := index . 0 -}}
{{- $value := index . 1 -}}
{{- $schema := index . 2 -}}
{{- /* A switch such as `follow` is true, false, or a mapping of its settings. */ -}}
{{- if and (kindIs "bool" $schema.default) (not (kindIs "map" $value)) -}}
  {{- $schema = dict "type" "boolean" -}}
{{- end -}}
{{- /* The other choices of an `anyOf` are a fixed word, a ${NAME} and null. */ -}}
{{- $isWord := false -}}
{{- range $schema.anyOf -}}
  {{- if .const -}}
    {{- $isWord = eq .const (toString $value | trim | lower) -}}
  {{- else if not (or .pattern (eq (toString .type) "null")) -}}
    {{- $schema = . -}}
  {{- end -}}
{{- end -}}
{{- $type := kindIs "slice" $schema.type | ternary $schema.type (list $schema.type) | first | default "" -}}
{{- if or $isWord (not (or $type $schema.enum)) -}}
  {{- /* Nothing more to check. */ -}}
{{- else if eq $type "object" -}}
  {{- include "cachegate.checkMapping" (list $path $value $schema) -}}
{{- else if eq $type "array" -}}
  {{- if not (kindIs "slice" $value) -}}
    {{- fail (printf "%s must be a list" $path) -}}
  {{- end -}}
  {{- range $index, $item := $value -}}
    {{- include "cachegate.checkValue" (list (printf "%s.%d" $path $index) $item $schema.items) -}}
  {{- end -}}
{{- else if has (kindOf $value) (list "map" "slice" "invalid") -}}
  {{- fail (printf "%s must be one value" $path) -}}
{{- else if not (and (hasPrefix "config." $path) (contains "${" (toString $value))) -}}
  {{- include "cachegate.checkScalar" (list $path (toString $value | trim) $schema $type) -}}
{{- end -}}
{{- end }}

{{/* Takes (list PATH VALUE SCHEMA). A field that is null counts as left out. */}}
{{- define "cachegate.checkMapping" -}}
{{- $path := index . 0 -}}
{{- $value := index . 1 -}}
{{- $schema := index . 2 -}}
{{- if not (kindIs "map" $value) -}}
  {{- fail (printf "%s must be a mapping" $path) -}}
{{- end -}}
{{- $fields := $schema.properties | default dict -}}
{{- range $name, $child := $value -}}
  {{- if not (or (hasKey $fields $name) $schema.additionalProperties) -}}
    {{- fail (printf "%s.%s is not a field; the fields are %s" $path $name (keys $fields | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- if not (kindIs "invalid" $child) -}}
    {{- $childSchema := index $fields $name | default $schema.additionalProperties | default dict -}}
    {{- include "cachegate.checkValue" (list (printf "%s.%s" $path $name) $child $childSchema) -}}
  {{- end -}}
{{- end -}}
{{- range $name := $schema.required -}}
  {{- if kindIs "invalid" (index $value $name) -}}
    {{- fail (printf "%s.%s is required" $path $name) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list PATH TEXT SCHEMA TYPE). The schemas call a duration or a size a string, so its default tells which it is. */}}
{{- define "cachegate.checkScalar" -}}
{{- $path := index . 0 -}}
{{- $text := index . 1 -}}
{{- $schema := index . 2 -}}
{{- $type := index . 3 -}}
{{- if $schema.enum -}}
  {{- if not (has (lower $text) $schema.enum) -}}
    {{- fail (printf "%s must be one of %s" $path (compact $schema.enum | join ", ")) -}}
  {{- end -}}
{{- else if eq $type "boolean" -}}
  {{- if not (has (lower $text) (list "true" "false" "yes" "no" "on" "off")) -}}
    {{- fail (printf "%s must be true or false" $path) -}}
  {{- end -}}
{{- else if eq $type "integer" -}}
  {{- $digits := replace "_" "" $text -}}
  {{- $number := float64 $digits -}}
  {{- if or (not (regexMatch `^[-+]?[0-9][0-9.eE+]*$` $digits)) (ne $number (floor $number)) -}}
    {{- fail (printf "%s must be a whole number" $path) -}}
  {{- end -}}
  {{- if or (lt $number $schema.minimum) (gt $number $schema.maximum) -}}
    {{- fail (printf "%s must be from %.0f to %.0f" $path $schema.minimum $schema.maximum) -}}
  {{- end -}}
{{- else if regexMatch `^[0-9]+(ms|s|m|h|d)$` (toString $schema.default) -}}
  {{- $_ := include "cachegate.seconds" (list $path $text) -}}
{{- else if regexMatch `^[0-9]+[KMG]iB$` (toString $schema.default) -}}
  {{- $_ := include "cachegate.bytes" (list $path $text) -}}
{{- end -}}
{{- end }}
