global:
  scrape_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: bpm-cleanup
    static_configs:
      - targets: ["worker:9464"]
        labels: {namespace: demo}
