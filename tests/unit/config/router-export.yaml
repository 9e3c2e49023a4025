# A kernel router, in the form of `lnetctl export`. Written by hand.
net:
    - net type: tcp
      local NI(s):
        - nid: 198.18.0.1@tcp
          status: up
          interfaces:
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
        - nid: 198.19.0.1@tcp1
          status: up
          interfaces:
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
    - cpt[0]:
          tiny:
              npages: 0
              nbuffers: 1024
              credits: 1024
              mincredits: 1021
          small:
              npages: 1
              nbuffers: 8192
              credits: 8192
              mincredits: 8189
          large:
              npages: 256
              nbuffers: 512
              credits: 512
              mincredits: 509
    - cpt[1]:
          tiny:
              npages: 0
              nbuffers: 1024
              credits: 1024
              mincredits: 1021
          small:
              npages: 1
              nbuffers: 8192
              credits: 8192
              mincredits: 8189
          large:
              npages: 256
              nbuffers: 512
              credits: 512
              mincredits: 509
    - enable: 1
buffers:
    tiny: 2048
    small: 16384
    large: 1024
numa:
    range: 0
global:
    drop_asym_route: 0
    router_sensitivity: 100
