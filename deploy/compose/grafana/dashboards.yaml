apiVersion: 1
providers:
  - name: deltatap
    type: file
    options:
      path: /etc/grafana/dashboards
