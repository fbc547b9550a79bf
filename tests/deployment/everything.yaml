# Values that turn on every optional object of the chart.
config:
  origins:
    shop: {url: "${DATABASE_URL}", follow: true}
  redis: {url: "${REDIS_URL}"}
  resp: {allow_unverified: true}
  auth:
    clients:
      - {name: storefront, token: "${STOREFRONT_TOKEN}", read: [product]}
namespaces:
  product:
    origin: shop
    query: SELECT id, name, price FROM product WHERE id = :key
    key: {type: int, min: 1, max: 100000000}
    bloom: {keys_query: SELECT id FROM product}
    warm: {keys_query: SELECT id FROM product WHERE id = 2}
env:
  - name: DATABASE_URL
    valueFrom: {secretKeyRef: {name: shop, key: url}}
envFrom:
  - secretRef: {name: more}
ports: {resp: 6380, http: 8080}
tls: {existingSecret: certificate, mutual: true}
tracing: {otlpEndpoint: "http://jaeger-collector:4317"}
autoscaling: {enabled: true}
networkPolicy:
  enabled: true
  adminFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true}
podLabels: {team: shop}
podAnnotations: {example.com/owner: shop}
imagePullSecrets: [{name: registry}]
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
