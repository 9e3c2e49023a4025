# Every key, each with a value other than its default.
net:
  - net type: tcp
    local NI(s):
      - interfaces:
          0: eth0
          1: 127.0.0.2
        lnd tunables:
          conns_per_peer: 4
  - net type: efa1
    local NI(s):
      - interfaces:
          0: soft:127.0.0.2
        tunables:
          peer_timeout: 60
          peer_credits: 32
          credits: 512
peer:
  - primary nid: 10.0.23.4@tcp
    peer ni:
      - nid: 23.4.79.0@efa1
      - nid: 10.0.23.4@tcp
  - primary nid: 10.0.0.9@tcp
    Multi-Rail: false
route:
  - net: o2ib2
    gateway: 10.0.0.254@tcp
    hop: 2
    priority: 7
  - net: o2ib2
    gateway: 10.0.0.253@tcp
udsp:
  - src: efa*
    dst: NA
    rte: NA
    action:
      priority: 3
  - idx: 0
    dst: 10.0.[1-4].*@tcp
    priority: 1
global:
  transaction_timeout: 20
  retry_count: 0
  health_sensitivity: 500
  recovery_interval: 5
  discovery: 0
efalnetd:
  workers: 4
  cpus: [2, 3]
  nids: small
  accept_port: 9988
  accept: all
  tcp_fallback: false
  state_directory: /srv/lnet
  admin_group: root
  lustre_group: root
  reserved_portals:
  - portal: 40
    user: root
  - portal: 63
    group: 7
  user_limits:
    connections: 0
    memory_mib: 5120
    entries: 7
    operations: 9
