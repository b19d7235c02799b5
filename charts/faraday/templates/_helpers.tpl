{{- define "faraday.name" -}}
{{ contains "faraday" .Release.Name | ternary .Release.Name (printf "%s-faraday" .Release.Name) | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "faraday.selector" -}}
app.kubernetes.io/name: faraday
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "faraday.labels" -}}
{{ include "faraday.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "faraday.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-token" (include "faraday.name" .)) }}
{{- end }}

{{- define "faraday.claim" -}}
{{ .Values.persistence.existingClaim | default (printf "%s-data" (include "faraday.name" .)) }}
{{- end }}
