apiVersion: 1
providers:
  - name: llmguard-proxy
    type: file
    options:
      path: /etc/grafana/dashboards
