{{- $kafka := dict "ca-file" "/etc/bpm-cleanup/kafka/ca.crt" "cert-file" "/etc/bpm-cleanup/kafka/user.crt" "key-file" "/etc/bpm-cleanup/kafka/user.key" }}
{{- $mounted := dict "kafka" (dict "tls" $kafka) }}
{{- range $store := list "redis" "ceph" }}
{{- if (get $.Values $store).caSecret }}
{{- $_ := set $mounted $store (dict "tls" (dict "ca-file" (printf "/etc/bpm-cleanup/%s/ca.crt" $store))) }}
{{- end }}
{{- end }}
{{- $_ := set $mounted "sweep" (dict "schedule" (include "hourlySchedule" .)) }}
{{- if .Values.engine.enabled }}
{{- /* The mounted secret overrides this. If it is missing, the worker must fail, not run unchecked. */}}
{{- $_ := set $mounted "engine" (dict "dsn" (printf "missing from secret %s" .Values.engine.secret)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- mergeOverwrite $mounted .Values.settings | toYaml | nindent 4 }}
