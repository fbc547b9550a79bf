# cachegate with MySQL, Redis and Jaeger, for trying things out. The ports are published on loopback only.
#
#   export CACHEGATE_TOKEN=$(openssl rand -hex 20) DATABASE_PASSWORD=$(openssl rand -hex 20)
#   docker compose up --build --detach
#   docker compose exec cachegate cachegate get product 1
#
# The status page is at http://localhost:9464, and Jaeger at http://localhost:16686.
services:
  cachegate:
    build: ../..
    read_only: true
    stop_grace_period: 30s
    environment:
      CACHEGATE_TOKEN: ${CACHEGATE_TOKEN:?set it to a random token}
      DATABASE_URL: mysql://cachegate:${DATABASE_PASSWORD:?set it to a random password}@mysql/shop
      REDIS_URL: redis://redis:6379
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317
      OTEL_EXPORTER_OTLP_PROTOCOL: grpc
      OTEL_TRACES_SAMPLER: parentbased_always_on
    volumes:
      - ./cachegate.yaml:/etc/cachegate/cachegate.yaml:ro
      - ./namespaces:/etc/cachegate/namespaces:ro
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]
    depends_on:
      mysql: {condition: service_healthy}
      redis: {condition: service_started}
      jaeger: {condition: service_started}

  mysql:
    image: mysql:8.4
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: shop
      MYSQL_USER: cachegate
      MYSQL_PASSWORD: ${DATABASE_PASSWORD}
    volumes:
      - ./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
      - ./follow.sql:/docker-entrypoint-initdb.d/follow.sql:ro
    healthcheck:
      # Over TCP, which opens only once shop.sql has run.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1]
      interval: 2s
      retries: 60

  redis:
    image: redis:7.4
    command: [redis-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports: ["127.0.0.1:16686:16686"]
