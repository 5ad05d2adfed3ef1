# Has the dashboard's Metrics tab embed Grafana, in place of the page of curves.
services:
  head:
    environment:
      RAY_GRAFANA_HOST: http://grafana:3000
      RAY_GRAFANA_IFRAME_HOST: http://127.0.0.1:3001

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_PATHS_CONFIG: /etc/apexq/grafana.ini
      GF_PATHS_PROVISIONING: /etc/apexq
      RAY_PROMETHEUS_HOST: http://prometheus:9090
    ports: ["127.0.0.1:3001:3000"]
    volumes: ["./deploy/grafana:/etc/apexq:ro"]
    healthcheck:
      interval: 5s
      start_period: 60s
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
