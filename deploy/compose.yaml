# A deployment on one machine. Its one broker keeps one copy of the journal.
#   export TALLYARD_WEB_TOKEN=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build
name: tallyard

x-tallyard: &tallyard
  image: tallyard:latest
  pull_policy: never
  environment:
    TALLYARD_BROKERS: kafka:19092
    TALLYARD_WEB_HOST: 0.0.0.0
    TALLYARD_WEB_TOKEN: ${TALLYARD_WEB_TOKEN:?set it, say to the output of openssl rand -hex 16}
  depends_on:
    kafka:
      condition: service_healthy
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      retries: 10
    restart: unless-stopped

  worker:
    <<: *tallyard
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [worker, --web-port=6066]
    stop_grace_period: 30s
    deploy:
      replicas: 2
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/ready')"]
      interval: 10s
      start_period: 60s

  console:
    <<: *tallyard
    command: [console, --web-port=8066]
    ports: ["127.0.0.1:8066:8066"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [web-token]
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/web-token
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tallyard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    secrets: [web-token]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/tallyard.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/tallyard.yaml:ro
      - ./grafana/tallyard.json:/etc/grafana/dashboards/tallyard.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

secrets:
  web-token:
    environment: TALLYARD_WEB_TOKEN

volumes:
  kafka:
  prometheus:
  grafana:
