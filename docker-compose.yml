# A Mesos master and two agents, for trying wattpack. See docs/mesos.md.
#
# Anyone who can reach the master can run commands on the agents, so ports are published on 127.0.0.1 only.
# All share one network namespace and advertise 127.0.0.1, so each address that Mesos hands out, such as the
# one for a task's logs, also works from the host.

x-daemon: &daemon
  MESOS_IP: 0.0.0.0
  MESOS_ADVERTISE_IP: 127.0.0.1
  MESOS_WORK_DIR: /var/lib/mesos

x-agent-settings: &agent-settings
  <<: *daemon
  MESOS_MASTER: 127.0.0.1:5050
  # Tasks run as the container's root, so your login name need not exist in it.
  MESOS_SWITCH_USER: "false"
  # These need no privileges, and so isolate nothing.
  MESOS_CONTAINERIZERS: mesos
  MESOS_LAUNCHER: posix
  MESOS_SYSTEMD_ENABLE_SUPPORT: "false"

# The images may have no curl. An agent is healthy once it has registered.
x-health: &health
  test:
    - CMD
    - bash
    - -c
    - >-
      exec 3<>/dev/tcp/127.0.0.1/$$MESOS_PORT &&
      printf 'GET /metrics/snapshot HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n' >&3 &&
      grep -Eq '/(elected|registered)":1' <&3
  interval: 2s
  timeout: 5s
  retries: 30

x-agent: &agent
  image: ${MESOS_AGENT_IMAGE:-mesosphere/mesos-slave:1.7.1}
  entrypoint: [mesos-slave]
  init: true
  network_mode: service:master
  depends_on: [master]
  healthcheck: *health

services:
  master:
    image: ${MESOS_MASTER_IMAGE:-mesosphere/mesos-master:1.7.1}
    entrypoint: [mesos-master]
    init: true
    ports: ["127.0.0.1:5050:5050", "127.0.0.1:5051:5051", "127.0.0.1:5052:5052", "127.0.0.1:7751:7751"]
    healthcheck: *health
    environment:
      <<: *daemon
      MESOS_PORT: "5050"
      MESOS_HOSTNAME: 127.0.0.1
      MESOS_REGISTRY: in_memory

  agent-a:
    <<: *agent
    environment:
      <<: *agent-settings
      MESOS_PORT: "5051"
      MESOS_HOSTNAME: agent-a
      MESOS_RESOURCES: cpus:4;mem:8192;disk:4096;ports:[31000-31499];watts:120
      MESOS_ATTRIBUTES: class:fast;idle_watts:50

  agent-b:
    <<: *agent
    environment:
      <<: *agent-settings
      MESOS_PORT: "5052"
      MESOS_HOSTNAME: agent-b
      MESOS_RESOURCES: cpus:4;mem:8192;disk:4096;ports:[31500-31999];watts:80
      MESOS_ATTRIBUTES: class:efficient;idle_watts:30

  # Only with `--profile service`.
  wattpack:
    profiles: [service]
    image: wattpack
    build: .
    command: [serve, --listen, "0.0.0.0:7751"]
    init: true
    restart: on-failure
    network_mode: service:master
    depends_on: [master]
    volumes: ["state:/var/lib/wattpack"]
    environment:
      WATTPACK_MASTER: 127.0.0.1:5050
      WATTPACK_NAME: wattpack-service
      WATTPACK_POWER_BUDGET: 200W

volumes:
  state:
