# All that `faraday run --cluster` needs, in one namespace:
#   kubectl apply --namespace NAMESPACE --filename deploy/kubernetes/role.yaml
#   kubectl create rolebinding faraday-user --namespace NAMESPACE --role faraday-user --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: faraday-user
  labels:
    app.kubernetes.io/managed-by: faraday
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # An exec over a WebSocket is a GET, and newer API servers ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # To say why a pod is slow to start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # A Job that runs nothing owns the pods, and takes them along if Faraday dies.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
  # Used only where a pod may not cut its own network.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create]
