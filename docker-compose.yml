# A playground: `docker compose up --build`, then open http://127.0.0.1:3000. Nothing here is for production.
name: bpm-cleanup

services:
  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  redis:
    image: &redis redis:8.10.2-alpine3.23

  redis-replica:
    image: *redis
    command: redis-server --replicaof redis 6379
    depends_on: [redis]

  sentinel:
    image: *redis
    command:
      - sh
      - -c
      - |
        printf 'sentinel resolve-hostnames yes\nsentinel monitor mymaster redis 6379 1\n' > /tmp/sentinel.conf
        exec redis-server /tmp/sentinel.conf --sentinel --protected-mode no
    depends_on: [redis]

  s3:
    image: chrislusf/seaweedfs:4.48
    command: server -s3 -ip=s3 -ip.bind=0.0.0.0 -master.volumeSizeLimitMB=64 -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: owner
      AWS_SECRET_ACCESS_KEY: ceph-secret

  postgres:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: admin-secret

  # Creates the topic, the bucket and Camunda's tables, then starts and ends processes.
  traffic:
    build: {context: ., dockerfile: deploy/compose/traffic.Dockerfile}
    init: true
    restart: on-failure  # until the servers are up
    environment:
      KAFKA: kafka:9092
      SENTINEL: sentinel:26379
      S3: http://s3:8333
      POSTGRES: postgresql://postgres:admin-secret@postgres:5432
    depends_on: [kafka, sentinel, s3, postgres]

  worker:
    build: {context: ., dockerfile: deploy/Dockerfile}
    read_only: true
    stop_grace_period: 30s
    environment:
      BPM_CLEANUP_KAFKA__BOOTSTRAP_SERVERS: kafka:9092
      BPM_CLEANUP_REDIS__SENTINEL__NODES: sentinel:26379
      BPM_CLEANUP_CEPH__HTTP_ENDPOINT: http://s3:8333
      BPM_CLEANUP_CEPH__BUCKET: lowcode-file-storage
      BPM_CLEANUP_CEPH__ACCESS_KEY: owner
      BPM_CLEANUP_CEPH__SECRET_KEY: ceph-secret
      BPM_CLEANUP_ENGINE__DSN: postgresql://bpm_cleanup:engine-secret@postgres:5432/camunda
      BPM_CLEANUP_SWEEP__SCHEDULE: "*/2 * * * *"
      BPM_CLEANUP_SWEEP__GRACE: 20s
    ports: ["127.0.0.1:9464:9464"]
    depends_on: [traffic]

  prometheus:
    image: prom/prometheus:v3.14.0
    volumes:
      - ./deploy/compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/chart/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:13.2.4
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/bpm-cleanup.json
    volumes:
      - ./deploy/compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./deploy/compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/bpm-cleanup.yaml:ro
      - ./deploy/chart/files/dashboard.json:/dashboards/bpm-cleanup.json:ro
      - ./deploy/chart/files/fleet-dashboard.json:/dashboards/bpm-cleanup-fleet.json:ro
    ports: ["127.0.0.1:3000:3000"]
