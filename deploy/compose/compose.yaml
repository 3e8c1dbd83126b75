# A share's changes into Postgres and Kafka, with metrics and a dashboard. Put the variables in `.env` beside this file.
name: deltatap

services:
  deltatap:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    environment:
      DELTATAP_LISTEN: 0.0.0.0:9740
      SHARE_PROFILE: ${SHARE_PROFILE:?set it to the contents of config.share}
      SHARE_TABLE: ${SHARE_TABLE:?set it to share.schema.table, which may hold *}
      POSTGRES_PASSWORD: &postgres-password ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes:
      - ./pipeline.yaml:/etc/deltatap/pipeline.yaml:ro
      - checkpoint:/var/lib/deltatap
      - spills:/var/tmp
    ports: ["127.0.0.1:9740:9740"]
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_started}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Docker cannot tell exit codes apart, and a mistake in the pipeline is not cured by restarts.
    restart: on-failure:5

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: deltatap
      POSTGRES_PASSWORD: *postgres-password
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, deltatap]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:5432:5432"]

  kafka:
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../chart/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to the password that admin will have}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/deltatap.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/deltatap.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/deltatap.yaml:ro
      - ../dashboard.json:/etc/grafana/dashboards/deltatap.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  checkpoint:
  spills:
  postgres:
  kafka:
  prometheus:
