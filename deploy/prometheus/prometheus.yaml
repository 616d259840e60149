# So that an alert fires within 30 s of a stall.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  # The alerts know workers by this job's name.
  - job_name: tallyard-worker
    authorization:
      credentials_file: /run/secrets/web-token
    dns_sd_configs:
      # In Kubernetes: tallyard-worker.tallyard.svc.cluster.local
      - names: [worker]
        type: A
        port: 6066
