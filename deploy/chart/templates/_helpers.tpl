{{- define "name" -}}
{{- ternary .Release.Name (printf "%s-bpm-cleanup" .Release.Name) (contains "bpm-cleanup" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{- define "selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Apart from the workers, so that no Service, scrape or `kubectl logs` picks a console. */}}
{{- define "consoleSelector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}-console
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "labels" -}}
{{ include "selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "metadata" -}}
name: {{ include "name" . }}
labels: {{- include "labels" . | nindent 2 }}
{{- end }}

{{/* For what several registries put into the one monitoring namespace. */}}
{{- define "monitoringMetadata" -}}
name: {{ include "name" . }}-{{ .Release.Namespace }}
namespace: {{ .Values.monitoring.namespace }}
labels: {{- merge (include "labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}
