# Asks Ray's dashboard for the nodes and scrapes each. Both need Ray's token, which Prometheus reads from
# a file beside this one. service.sh puts both files in place, and sets the dashboard's host.
global:
  scrape_interval: 5s
scrape_configs:
  - job_name: ray
    authorization:
      type: Bearer
      credentials_file: auth_token
    http_sd_configs:
      - url: http://127.0.0.1:8265/api/prometheus/sd
        refresh_interval: 10s
        authorization:
          type: Bearer
          credentials_file: auth_token
