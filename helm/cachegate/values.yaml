# Build the image from the Dockerfile and push it to a registry of your own.
image:
  repository: cachegate
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# More than one needs `config.redis`.
replicaCount: 1

# cachegate.yaml, less the listen addresses, `namespaces_dir` and `tls`, which the chart sets.
# A change rolls the pods. It lands in a ConfigMap, so write each password as ${NAME} and set NAME under `env`.
config:
  origins: {}
  #   shop: {url: "${DATABASE_URL}"}
  #   billing: {url: "postgres://reader@db/billing", password: "${BILLING_PASSWORD}"}
  # redis: {url: "redis://redis:6379"}

# The policy of each namespace, as a mapping or as the text of its file (--set-file). A change restarts nothing.
namespaces: {}
#  product:
#    origin: shop
#    query: SELECT id, name, price FROM product WHERE id = :key
#    key: {type: int}

env: []
#  - name: DATABASE_URL
#    valueFrom: {secretKeyRef: {name: shop-database, key: url}}
envFrom: []

# A client named `chart` with every grant, added to those of `config.auth`. `helm test` uses it.
token:
  enabled: true
  # A Secret with the key `token`. When empty, a token is generated at install and kept by upgrades.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key, which turns TLS on for every protocol. A renewal restarts nothing.
  # `helm test` expects a ca.crt in it too, and the name FULLNAME.NAMESPACE.svc in the certificate.
  existingSecret: ""
  # Require a client certificate signed by the Secret's ca.crt.
  mutual: false

tracing:
  # Such as http://jaeger-collector:4317. Tracing is off when empty.
  otlpEndpoint: ""
  # grpc, or http/protobuf or http/json for port 4318.
  protocol: grpc
  # The share of calls traced, of those whose caller has not decided.
  sampleRatio: 0.01

# json or text.
logFormat: json

# "[::]" in an IPv6 cluster.
listenHost: 0.0.0.0
ports:
  grpc: 50051
  admin: 9464
  # The Redis protocol and HTTP are off until they have a port.
  # resp: 6380
  # http: 8080
service:
  type: ClusterIP
  annotations: {}

# The memory limit must be at least 1.5 x `config.l1.capacity` + 64 MiB + 64 KiB for each connection.
# Unless `config.connections.max` is given, it is set to what fits: 1,024 with these defaults.
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 512Mi}

# Needs `config.redis`.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70

# Made whenever more than one pod can run.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Limits ingress. Each list holds NetworkPolicy peers; an empty one admits nobody.
networkPolicy:
  enabled: false
  # Also for the Redis protocol and HTTP.
  grpcFrom:
    - podSelector: {}
  adminFrom: []
  #  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  minHitRatio: 0.8
  maxSlowQueryRatio: 0.05
  maxErrorRatio: 0.01

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# At least `config.shutdown`'s delay and drain, plus 5.
terminationGracePeriodSeconds: 30
serviceAccountName: ""
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
# A label with one value on all nodes, by which new pods wait for those under another Redis prefix to stop.
# kubernetes.io/os when empty.
clusterTopologyKey: ""
# Across nodes and zones, where the scheduler can, when empty.
topologySpreadConstraints: []
# For a SQLite file, or the certificates of Redis or an origin.
extraVolumes: []
extraVolumeMounts: []
