# Required: the image that you built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullSecrets: []

# Required: the text of the pipeline file (--set-file pipeline=orders.yaml). Its `checkpoint` must be on object storage.
# It goes into a ConfigMap, so it should refer to secrets and not hold them.
pipeline: ""

# Names of Secrets that you have created.
secrets:
  # Their keys become environment variables, for ${NAME} in the pipeline.
  env: []
  # Their keys become files beside the pipeline, such as ./config.share.
  files: []

# How many pods split the tables. Change it here: `kubectl scale` would not tell the pods.
shards: 1

# Each pod's --memory and its memory request. The limit is twice this.
memoryMB: 512
# Overrides the requests and limits, key by key.
resources:
  requests:
    cpu: 250m
# The disk that large batches may spill to.
spillLimit: 10Gi

logLevel: info
# Use "[::]" where pods have only IPv6.
listenAddress: 0.0.0.0

# For a cloud identity in place of storage keys.
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
podMonitor:
  enabled: false
  labels: {}
# The rules cover every deltatap that Prometheus scrapes, so enable them in one release only.
prometheusRule:
  enabled: false
  labels: {}
