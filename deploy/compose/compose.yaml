# The engine, its broker and its database on one machine. docs/deploying.md says how to make the .env beside this file.
services:
  engine:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      RULES_ENGINE_BROKER: amqp://rules-engine:${BROKER_PASSWORD:?set it in .env}@broker//
      # This link never leaves the machine. To any other database, leave out sslmode: the default verifies.
      RULES_ENGINE_LEDGER: postgresql://rules_engine:${DATABASE_PASSWORD:?set it in .env}@database/rules_engine?sslmode=disable
      RULES_ENGINE_TOKEN: ${RULES_ENGINE_TOKEN:?set it in .env}
    ports: ["127.0.0.1:8470:8470"]
    depends_on:
      broker: {condition: service_healthy}
      database: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8470/readyz', timeout=4)"]
      interval: 10s
      timeout: 5s
      start_period: 30s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    restart: unless-stopped

  broker:
    image: rabbitmq:3.13
    # RabbitMQ files its data under its host name. With a new one, it would start empty.
    hostname: broker
    environment:
      RABBITMQ_DEFAULT_USER: rules-engine
      RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5672:5672"]
    volumes: ["broker:/var/lib/rabbitmq"]
    healthcheck:
      # Not rabbitmq-diagnostics: run as root during the first start, it can leave a cookie that the server cannot read.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 60s
    stop_grace_period: 60s
    restart: unless-stopped

  database:
    image: postgres:15
    environment:
      POSTGRES_USER: rules_engine
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in .env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # By TCP, since the image's first, temporary server answers on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, rules_engine]
      interval: 5s
      start_period: 60s
    stop_grace_period: 60s
    restart: unless-stopped

volumes:
  broker:
  database:
