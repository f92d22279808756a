# A gateway, its database, and an agent whose only way out is the gateway. docs/deployment.md has the commands.
name: metegate

services:
  gateway:
    build: { context: ../.., dockerfile: examples/docker/Dockerfile }
    init: true
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 20s
    environment:
      METEGATE_SECRET: ${METEGATE_SECRET:?put a long random METEGATE_SECRET in .env}
      PGPASSWORD: ${POSTGRES_PASSWORD:?put a POSTGRES_PASSWORD in .env}
    volumes:
      - ./metegate.yaml:/etc/metegate/metegate.yaml:ro
      - state:/var/lib/metegate
      - agent-files:/agent-files
    ports: ["127.0.0.1:7401:7401"]
    networks: [agents, store, outside]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: metegate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a POSTGRES_PASSWORD in .env}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=metegate]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [store]

  # Put your agent's image and command here.
  agent:
    profiles: [agent]
    image: buildpack-deps:bookworm-curl
    command: [curl, -sS, "https://example.com/"]
    user: "1000:1000"
    cap_drop: [ALL]
    env_file: [{ path: agent.env, format: raw, required: false }]
    volumes: ["agent-files:/agent-files:ro"]
    networks: [agents]

networks:
  # `internal` leaves no route out, and `isolated` no address at which to reach the host (Docker 28 or later).
  agents:
    internal: true
    driver_opts: { com.docker.network.bridge.gateway_mode_ipv4: isolated }
  store: { internal: true }
  outside: {}

volumes: { state: {}, agent-files: {}, postgres: {} }
