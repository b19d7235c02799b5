apiVersion: v1
kind: Service
metadata:
  name: {{ include "faraday.name" . }}
  labels: {{- include "faraday.labels" . | nindent 4 }}
spec:
  selector: {{- include "faraday.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
