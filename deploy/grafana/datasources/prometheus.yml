apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: $RAY_PROMETHEUS_HOST
    isDefault: true
    jsonData:
      timeInterval: 5s
