apiVersion: 1
providers:
  - name: Tallyard
    type: file
    options:
      path: /etc/grafana/dashboards
