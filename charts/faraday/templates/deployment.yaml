{{- $name := include "faraday.name" . }}
{{- if has (include "faraday.claim" .) .Values.allow.claims }}
{{- fail "allow.claims lists the service's own claim, which holds everyone's runs: remove it" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "faraday.labels" . | nindent 4 }}
spec:
  # The claim takes one controller at a time. Sandboxes go on while there is none.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "faraday.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        app.kubernetes.io/managed-by: faraday
        {{- include "faraday.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      serviceAccountName: {{ $name }}
      # A Service named faraday would otherwise fill the environment with FARADAY_ variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: controller
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toYaml | trimAll "\"" }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/faraday/faraday.yaml
            - --data=/data
            - --listen=0.0.0.0:8080
            - --claims=/claims
            - --warm-pods={{ int .Values.warmPool.size }}
            - --max-queued={{ int .Values.queue.size }}
            - --max-upload={{ .Values.uploads.maxSize }}
            - --ttl={{ toYaml .Values.ttl | trimAll "\"" }}
            {{- range .Values.allow.images }}
            - {{ printf "--allow-image=%s" . | quote }}
            {{- end }}
            {{- range .Values.allow.prefixes }}
            - {{ printf "--allow-prefix=%s" . | quote }}
            {{- end }}
            {{- if not .Values.auth.enabled }}
            - --no-auth
            {{- end }}
          {{- with .Values.llm.existingSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          env:
            - {name: HOME, value: /data}
            {{- if .Values.auth.enabled }}
            - name: FARADAY_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "faraday.tokenSecret" . | quote }}, key: token}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 10
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/faraday, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- range $index, $claim := .Values.allow.claims }}
            - {name: claim-{{ $index }}, mountPath: {{ printf "/claims/%s" $claim | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: data
          persistentVolumeClaim: {claimName: {{ include "faraday.claim" . | quote }}}
        - name: tmp
          emptyDir: {}
        {{- range $index, $claim := .Values.allow.claims }}
        - name: claim-{{ $index }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}, readOnly: true}
        {{- end }}
