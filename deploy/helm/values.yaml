# Required. No image is published: build the Dockerfile, push it, and give its whole name.
image: ""
imagePullSecrets: []

# Required. A Secret in the release's namespace, whose keys become the proxy's variables. It must
# have LLMGUARD_STORE__URL, which names your Redis, and LLMGUARD_ADMIN__TOKEN.
existingSecret: ""

replicas: 2

# The proxy's config.yaml. This goes into a ConfigMap, so write a secret as ${NAME}, where NAME
# is a key of existingSecret. A pod's grace period follows from the first two times below.
settings:
  listen:
    unready_seconds: 5  # for every node to hear that the pod is going
    drain_seconds: 120
    max_body_mb: 64
    max_buffered_mb: 256

# Certificates in PEM, mounted as /config/ca.pem for an upstream's ca_file or Redis' ssl_ca_certs.
caCertificates: ""

resources:
  requests:
    cpu: 500m  # A replica can use one core at most.
  limits:
    memory: 768Mi  # in Mi or Gi; at least 256 Mi above max_buffered_mb, and 8 times max_body_mb

podAnnotations: {}
nodeSelector: {}
tolerations: []
