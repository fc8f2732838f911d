# Kafka and the three workers on one machine, reachable from loopback only.
#
#   export STREAM_CORESET_HTTP_TOKEN=$(openssl rand -hex 32)
#   TOPIC=rides INGEST="-k 10 --format json --fields lat,lon" docker compose up --build

x-worker: &worker
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: on-failure
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    create-topic:
      condition: service_completed_successfully
  environment:
    STREAM_CORESET_BROKERS: kafka:19092
    # Inside a container a port can be published only from all its addresses, and that needs a token.
    STREAM_CORESET_HTTP_HOST: 0.0.0.0
    STREAM_CORESET_HTTP_PORT: "8080"
    STREAM_CORESET_HTTP_TOKEN: ${STREAM_CORESET_HTTP_TOKEN:?set it to the output of openssl rand -hex 32}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 10s
    start_period: 3m

services:
  kafka:
    image: apache/kafka:4.1.2
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka-data:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 30s
      start_period: 1m

  create-topic:
    image: apache/kafka:4.1.2
    depends_on:
      kafka:
        condition: service_healthy
    entrypoint: [/opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092"]
    command: [--create, --if-not-exists, --topic, "${TOPIC:-points}", --partitions, "${PARTITIONS:-4}"]

  ingest:
    <<: *worker
    command: ingest ${TOPIC:-points} ${INGEST:--k 10 --dimensions 8}
    stop_grace_period: 45s

  query:
    <<: *worker
    command: [query, "${TOPIC:-points}"]
    ports: ["127.0.0.1:8080:8080"]

  label:
    <<: *worker
    command: label ${TOPIC:-points} ${LABEL:-}

volumes:
  kafka-data:
