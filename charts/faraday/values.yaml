image:
  repository: faraday
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. For the sandbox image, use config.execution.kubernetes.pod.imagePullSecrets.
  pullSecrets: []

llm:
  # A Secret whose keys become the controller's environment: OPENAI_API_KEY, AWS_ACCESS_KEY_ID and the like.
  existingSecret: ""

# A faraday.yaml. Its budget, limits and network are both the defaults and the most that a query may ask for.
config:
  execution:
    kubernetes:
      # How long a pod waits for a controller that is restarting.
      grace: 10m
  batch:
    # How many queries run at once, in the whole service.
    max_concurrency: 8
    # The models that a query may choose, beside llm.model.
    models: []

# What else a query may name.
allow:
  # Sandbox images, beside config.execution.image.
  images: []
  # PersistentVolumeClaims of this namespace, as workspaces. The controller mounts them read-only.
  claims: []
  # Object store prefixes, as workspaces: s3://lab/datasets
  prefixes: []

warmPool:
  # Pods that wait, started and connected. Each serves one query.
  size: 0

queue:
  # How many queries may wait for their turn. More are refused.
  size: 1000

# How long a finished Query or Batch stays. Its run folder is not removed with it.
ttl: 7d

uploads:
  # The largest workspace, once unpacked.
  maxSize: 10GiB

auth:
  # Without a token, whoever can reach the Service can spend the model's key and read every run.
  enabled: true
  # A Secret with the key `token`, in place of a generated one. Needed where the chart is rendered without a cluster.
  existingSecret: ""

# Holds run folders, the history and uploads. Uninstalling leaves it.
persistence:
  size: 50Gi
  # The default is the cluster's default class.
  storageClass: ""
  existingClaim: ""

crds:
  # Definitions that belong to another release, or were applied by hand, are left alone in any case.
  install: true

serviceAccount:
  # For workload identity, which gives access to an object store without keys.
  annotations: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}

nodeSelector: {}
tolerations: []
