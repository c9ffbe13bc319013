{{- if not .Values.kafka.userSecret }}
{{- $kafka := .Values.settings.kafka }}
apiVersion: kafka.strimzi.io/v1beta2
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
      {{- range slice . 2 }}
      - {resource: {{ toJson $resource }}, operation: {{ . }}}
      {{- end }}
      {{- end }}
  {{- end }}
{{- end }}
