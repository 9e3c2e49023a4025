# A kernel router, in the form of `lnetctl export --backup`. Written by hand.
net:
    - net type: tcp
      local NI(s):
        - interfaces:
              0: eth0
          tunables:
              peer_timeout: 180
              peer_credits: 8
              peer_buffer_credits: 128
              credits: 256
          lnd tunables:
              conns_per_peer: 1
          CPT: "[0,1]"
    - net type: tcp1
      local NI(s):
        - interfaces:
              0: eth1
          tunables:
              peer_timeout: 180
              peer_credits: 8
              peer_buffer_credits: 128
              credits: 256
          lnd tunables:
              conns_per_peer: 1
          CPT: "[0,1]"
routing:
    enable: 1
buffers:
    tiny: 2048
    small: 16384
    large: 1024
numa:
    range: 0
global:
    drop_asym_route: 0
    router_sensitivity: 100
