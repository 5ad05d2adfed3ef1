# docker compose up                       trains Pong on one worker; see docs/cluster.md
# docker compose up --scale worker=4      each worker holds one actor
# With a GPU, add:  -f docker-compose.yml -f deploy/compose.gpu.yml
# For Grafana in the dashboard, add:  -f docker-compose.yml -f deploy/compose.grafana.yml
name: apexq

x-apexq: &apexq
  build: {context: ., dockerfile: deploy/Dockerfile}
  entrypoint: [bash, /opt/apexq/deploy/service.sh]
  init: true
  environment:
    APEXQ_BIND: 0.0.0.0 # inside the containers' network; the host publishes on loopback only
    APEXQ_DATA: /data
    APEXQ_HEAD: head
    APEXQ_WATCHED: /runs/.watched
    APEXQ_REDIS_URL: redis://redis:6380
    APEXQ_REDIS_PASSWORD_FILE: /secrets/redis_password
    RAY_AUTH_TOKEN_PATH: /secrets/auth_token
    RAY_GRAFANA_HOST: http://curves:3000
    RAY_OVERRIDE_DASHBOARD_URL: 127.0.0.1:8265 # as the browser reaches it
    RAY_PROMETHEUS_HOST: http://prometheus:9090
  volumes: ["secrets:/secrets:ro"]
  depends_on:
    secrets: {condition: service_completed_successfully}

x-often: &often {interval: 5s, timeout: 10s, retries: 6, start_period: 60s}

services:
  secrets:
    <<: *apexq
    command: [secrets]
    volumes: ["secrets:/secrets"]
    depends_on: {}

  head:
    <<: *apexq
    command: [serve-head, --object-store-memory=1000000000]
    shm_size: 2gb # Docker's 64 MB is too small for Ray's object store
    stop_grace_period: 90s
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["secrets:/secrets:ro", "runs:/runs"]
    healthcheck:
      <<: *often
      test: [CMD, curl, -fs, "http://127.0.0.1:8265/api/gcs_healthz"]

  worker:
    <<: *apexq
    command: [worker, --block, "--num-cpus=${WORKER_CPUS:-1}", --object-store-memory=300000000]
    shm_size: 512mb
    restart: unless-stopped
    depends_on:
      head: {condition: service_healthy}
    healthcheck:
      <<: *often
      test: [CMD, curl, -fs, "http://127.0.0.1:52365/api/local_raylet_healthz"]

  redis:
    <<: *apexq
    command: [redis]
    restart: unless-stopped
    ports: ["127.0.0.1:6380:6380"]
    healthcheck:
      <<: *often
      test: [CMD-SHELL, 'REDISCLI_AUTH=$$(cat /secrets/redis_password) redis-cli -p 6380 ping | grep -q PONG']

  prometheus:
    <<: *apexq
    command: [prometheus]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["secrets:/secrets:ro", "prometheus:/data"]
    healthcheck:
      <<: *often
      test: [CMD, curl, -fs, "http://127.0.0.1:9090/-/ready"]

  # What the dashboard's Metrics tab embeds.
  curves:
    <<: *apexq
    command: [curves]
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["runs:/runs:ro"]
    healthcheck:
      <<: *often
      test: [CMD, curl, -fs, "http://127.0.0.1:3000/api/health"]

  # Submits the job and shows its log. A run that is on the volume already is resumed.
  train:
    <<: *apexq
    entrypoint: [ray, job, submit, "--address=http://head:8265", --, bash, /opt/apexq/deploy/service.sh, job]
    command: /runs/${RUN:-${GAME:-pong}} ${GAME:-pong} ${SETTINGS:-}
    depends_on:
      head: {condition: service_healthy}
      redis: {condition: service_healthy}

volumes:
  secrets:
  runs:
  prometheus:
