# A broker, the cloud and two agents. docs/deploy.md says how to enrol them.

x-confined: &confined
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local } # which rotates

x-agent: &agent
  <<: *confined
  build: { context: ../../.., dockerfile: scripts/deploy/Dockerfile, target: agent }
  depends_on:
    broker: { condition: service_started }
    cloud: { condition: service_healthy }

services:
  broker:
    <<: *confined
    image: eclipse-mosquitto:2
    user: mosquitto
    ports: ["127.0.0.1:1883:1883"]
    volumes: ["./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro", "broker:/mosquitto/data"]

  cloud:
    <<: *confined
    build: { context: ../../.., dockerfile: scripts/deploy/Dockerfile, target: cloud }
    command: [serve, "--listen=0.0.0.0:7443", "--web=0.0.0.0:7080", "--address=cloud:7443"]
    ports: ["127.0.0.1:7443:7443", "127.0.0.1:7080:7080"]
    volumes: ["cloud:/var/lib/sensegate"]
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - import socket; socket.create_connection(("127.0.0.1", 7443)).close()
      interval: 10s
      start_period: 30s

  # For each further agent, add a service like these, a config and a volume.
  site-1:
    <<: *agent
    volumes: ["./site-1.toml:/etc/sensegate/sensegate.toml:ro", "site-1:/var/lib/sensegate"]

  site-2:
    <<: *agent
    volumes: ["./site-2.toml:/etc/sensegate/sensegate.toml:ro", "site-2:/var/lib/sensegate"]

volumes:
  broker:
  cloud:
  site-1:
  site-2:
