{{- $name := include "faraday.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "faraday.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "faraday.labels" . | nindent 4 }}
rules:
  - apiGroups: [faraday.dev]
    resources: [queries, batches]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [faraday.dev]
    resources: [queries/status, batches/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Sandboxes. `patch` hands a warm pod over to its Query.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # To say why a pod is slow to start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # A Job that runs nothing owns the warm pods, and takes them along when the controller is gone.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
  # Used only where a pod may not cut its own network.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "faraday.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# For people who may ask questions and nothing else. The operator binds it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-author
  labels: {{- include "faraday.labels" . | nindent 4 }}
rules:
  - apiGroups: [faraday.dev]
    resources: [queries, batches]
    verbs: [create, get, list, watch, patch, delete]
