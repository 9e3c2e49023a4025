# What `lnetctl export` printed on a kernel node (Lustre commit c881f8ebcb).
net:
-     net type: lo
      local NI(s):
      -     nid: 0@lo
            status: up
            statistics:
                  send_count: 2
                  recv_count: 2
                  drop_count: 0
                  put_egress_samples: 0
                  put_egress_min_nsec: 0
                  put_egress_max_nsec: 0
                  put_egress_avg_nsec: 0
                  get_rtt_samples: 1
                  get_rtt_min_nsec: 897419
                  get_rtt_max_nsec: 897419
                  get_rtt_avg_nsec: 897419
                  put_ack_samples: 0
                  put_ack_min_nsec: 0
                  put_ack_max_nsec: 0
                  put_ack_avg_nsec: 0
            sent_stats:
                  put: 0
                  get: 2
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 1
                  reply: 1
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  fatal_error: 0
                  health value: 100
                  interrupts: 0
                  dropped: 0
                  aborted: 0
                  no route: 0
                  timeouts: 0
                  error: 0
                  ping_count: 0
                  next_ping: 0
            tunables:
                  peer_timeout: 0
                  peer_credits: 0
                  peer_buffer_credits: 0
                  credits: 0
            dev cpt: -1
            CPT: "[0]"
-     net type: tcp
      local NI(s):
      -     nid: 198.18.0.1@tcp
            status: up
            interfaces:
                  0: eth0
            statistics:
                  send_count: 17
                  recv_count: 17
                  drop_count: 0
                  put_egress_samples: 2
                  put_egress_min_nsec: 836328
                  put_egress_max_nsec: 1364386
                  put_egress_avg_nsec: 1100357
                  get_rtt_samples: 10
                  get_rtt_min_nsec: 1894907
                  get_rtt_max_nsec: 114969134
                  get_rtt_avg_nsec: 16120159
                  put_ack_samples: 2
                  put_ack_min_nsec: 2381074
                  put_ack_max_nsec: 16883605
                  put_ack_avg_nsec: 9632339
            sent_stats:
                  put: 6
                  get: 11
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 4
                  get: 1
                  reply: 10
                  ack: 2
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  fatal_error: 0
                  health value: 1000
                  interrupts: 0
                  dropped: 0
                  aborted: 0
                  no route: 0
                  timeouts: 0
                  error: 0
                  ping_count: 0
                  next_ping: 0
            tunables:
                  peer_timeout: 180
                  peer_credits: 8
                  peer_buffer_credits: 0
                  credits: 256
            lnd tunables:
                  conns_per_peer: 1
                  timeout: 50
                  tos: -1
            dev cpt: -1
            CPT: "[0]"
peer:
-     primary nid: 198.18.0.2@tcp
      Multi-Rail: true
      peer state: 273
      peer ni:
      -     nid: 198.18.0.2@tcp
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 4
                  recv_count: 4
                  drop_count: 0
                  put_egress_samples: 1
                  put_egress_min_nsec: 836328
                  put_egress_max_nsec: 836328
                  put_egress_avg_nsec: 836328
                  get_rtt_samples: 3
                  get_rtt_min_nsec: 3842815
                  get_rtt_max_nsec: 6283672
                  get_rtt_avg_nsec: 4770991
                  put_ack_samples: 1
                  put_ack_min_nsec: 2381074
                  put_ack_max_nsec: 2381074
                  put_ack_avg_nsec: 2381074
            sent_stats:
                  put: 1
                  get: 3
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 3
                  ack: 1
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
      -     nid: 198.18.0.12@tcp
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 3
                  recv_count: 3
                  drop_count: 0
                  put_egress_samples: 0
                  put_egress_min_nsec: 0
                  put_egress_max_nsec: 0
                  put_egress_avg_nsec: 0
                  get_rtt_samples: 3
                  get_rtt_min_nsec: 1894907
                  get_rtt_max_nsec: 6423124
                  get_rtt_avg_nsec: 4127614
                  put_ack_samples: 0
                  put_ack_min_nsec: 0
                  put_ack_max_nsec: 0
                  put_ack_avg_nsec: 0
            sent_stats:
                  put: 0
                  get: 3
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 3
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
-     primary nid: 198.18.0.1@tcp
      Multi-Rail: false
      peer state: 0
      peer ni:
      -     nid: 198.18.0.1@tcp
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 2
                  recv_count: 2
                  drop_count: 0
                  put_egress_samples: 0
                  put_egress_min_nsec: 0
                  put_egress_max_nsec: 0
                  put_egress_avg_nsec: 0
                  get_rtt_samples: 1
                  get_rtt_min_nsec: 4652362
                  get_rtt_max_nsec: 4652362
                  get_rtt_avg_nsec: 4652362
                  put_ack_samples: 0
                  put_ack_min_nsec: 0
                  put_ack_max_nsec: 0
                  put_ack_avg_nsec: 0
            sent_stats:
                  put: 0
                  get: 2
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 1
                  reply: 1
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
global:
    numa_range: 0
    max_interfaces: 4096
    discovery: 1
    drop_asym_route: 0
    retry_count: 2
    transaction_timeout: 150
    health_sensitivity: 100
    recovery_interval: 1
    router_sensitivity: 100
    lnd_timeout: 49
    response_tracking: 3
    recovery_limit: 0
    max_recovery_ping_interval: 900
