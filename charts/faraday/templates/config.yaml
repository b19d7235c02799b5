{{- $backend := dig "execution" "backend" "kubernetes" .Values.config }}
{{- if ne (lower $backend) "kubernetes" }}
{{- fail (printf "config.execution.backend is %s, but the service runs code only in pods: remove it" $backend) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "faraday.name" . }}
  labels: {{- include "faraday.labels" . | nindent 4 }}
data:
  faraday.yaml: | {{- toYaml .Values.config | nindent 4 }}
