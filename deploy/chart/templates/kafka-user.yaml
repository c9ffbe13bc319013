{{- if not .Values.kafka.userSecret }}
{{- $kafka := .Values.settings.kafka }}
{{- /* The platform's Strimzi has only v1beta2, and Strimzi 1.x only v1. */}}
{{- $v1 := .Capabilities.APIVersions.Has "kafka.strimzi.io/v1/KafkaUser" }}
apiVersion: kafka.strimzi.io/{{ ternary "v1" "v1beta2" $v1 }}
kind: KafkaUser
metadata:
  {{- include "metadata" . | nindent 2 }}
    strimzi.io/cluster: {{ .Values.kafka.cluster }}
spec:
  authentication: {type: tls}
  {{- if .Values.kafka.acls }}
  authorization:
    type: simple
    acls:
      {{- range list
        (list "topic" "topic" "Read")
        (list "group" "group-id" "Read")
        (list "topic" "dead-letter-topic" "Create" "Read" "Write" "Delete")
        (list "topic" "request-topic" "Create" "Read")
      }}
      {{- $resource := dict "type" (first .) "name" (get $kafka (index . 1)) "patternType" "literal" }}
      {{- if $v1 }}
      - {resource: {{ toJson $resource }}, operations: {{ slice . 2 | toJson }}}
      {{- else }}
      {{- range slice . 2 }}
      - {resource: {{ toJson $resource }}, operation: {{ . }}}
      {{- end }}
      {{- end }}
      {{- end }}
  {{- end }}
{{- end }}
