apiVersion: 1
providers:
  - name: apexq
    type: file
    options:
      path: $GF_PATHS_PROVISIONING/dashboards
