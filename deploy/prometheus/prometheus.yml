# List every replica. Give each engine, that is each ledger, a job of its own.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: rules-engine
    scrape_interval: 30s
    authorization:
      credentials_file: rules-engine.token
    static_configs:
      - targets: ["127.0.0.1:8470"]
