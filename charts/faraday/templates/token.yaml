{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $name := include "faraday.tokenSecret" . }}
{{- $present := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "faraday.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $present | quote }}
{{- end }}
