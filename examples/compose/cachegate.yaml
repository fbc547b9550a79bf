listen: 0.0.0.0:50051
admin_listen: 0.0.0.0:9464
origins:
  shop:
    url: ${DATABASE_URL}
    follow: true
redis:
  url: ${REDIS_URL}
auth:
  clients:
    - {name: developer, token: "${CACHEGATE_TOKEN}", read: ["*"], invalidate: ["*"], admin: true}
