global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # The alert LlmguardDown looks for this job name. List each replica as a target of its own.
  - job_name: llmguard-proxy
    static_configs:
      - targets: ["proxy:8787"]
