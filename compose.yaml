# The proxy on 8787, Prometheus on 9090 and Grafana on 3000, all on this machine only:
#   docker compose up --build
# With the state in Redis:
#   LLMGUARD_STORE__URL=redis://redis:6379 docker compose --profile redis up --build
name: llmguard

services:
  proxy:
    build: .
    restart: unless-stopped
    ports: ["127.0.0.1:8787:8787"]
    # Any other setting, and any variable that config.yaml reads, such as a provider's key.
    env_file: [{path: .env, required: false}]
    # From your shell, each only if it is set. Sections go whole, since their keys need each other.
    environment:
      - LLMGUARD_STORE__URL
      - LLMGUARD_STORE__ON_FAILURE
      - LLMGUARD_ADMIN__TOKEN
      - LLMGUARD_ADMIN__TOKENS
      - LLMGUARD_ADMIN__PUBLIC_URL
      - LLMGUARD_NOTIFY__SLACK__WEBHOOK_URL
      - LLMGUARD_NOTIFY__SLACK__BOT_TOKEN
      - LLMGUARD_NOTIFY__SLACK__CHANNEL
      - LLMGUARD_NOTIFY__SLACK__API_URL
      - LLMGUARD_NOTIFY__WEBHOOK__URL
      - LLMGUARD_NOTIFY__WEBHOOK__SECRET
    volumes:
      - state:/state
      - ./config.yaml:/config/config.yaml:ro
    stop_grace_period: 30s  # longer than listen.drain_seconds
    cap_drop: [ALL]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./grafana/prometheus:/etc/prometheus:ro

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/llmguard.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

  redis:
    image: redis:7.4-alpine
    profiles: [redis]
    restart: unless-stopped
    # An evicted or forgotten session would get its budget again.
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data

volumes:
  state:
  prometheus:
  redis:
