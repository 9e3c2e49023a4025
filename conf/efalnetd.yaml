# efalnetd's configuration: lnetctl's YAML, followed by the section `efalnetd`.
# Check it with `efalnetd --check`. Every key is described in docs/configuration.md.
#
# As shipped, everything is commented out: the daemon uses every EFA device and the default
# route's interface. Indent with spaces. `efalnetctl reload` applies a change.

# The local interfaces. Kernel nodes have small EFA NIDs by default, and need both networks.
#net:
#  - net type: tcp
#    local NI(s):
#      - interfaces:
#          0: ens5               # an interface's name, or one of the host's addresses
#        lnd tunables:
#          conns_per_peer: 1
#  - net type: efa
#    local NI(s):
#      - interfaces:
#          0: rdmap79s0          # see `ibv_devices`; soft:127.0.0.2 is a software device
#        tunables:
#          peer_timeout: 180     # seconds for which an idle connection is kept
#          peer_credits: 128     # messages in flight to one peer
#          credits: 4096         # messages in flight on the whole interface

# Peers whose NIDs are given here rather than discovered.
#peer:
#  - primary nid: 10.0.23.4@tcp
#    Multi-Rail: true
#    peer ni:
#      - nid: 23.4.79.0@efa

# Networks behind LNet routers.
#route:
#  - net: o2ib
#    gateway: 10.0.0.254@tcp
#    hop: 1
#    priority: 0

# Makes this node a router between its networks.
#routing:
#  enable: 1

# Which paths to prefer; 0 is the highest priority. Without rules: EFA, then o2ib, then TCP.
#udsp:
#  - src: efa
#    action:
#      priority: 0

#global:
#  transaction_timeout: 150      # seconds to wait for an ACK or a REPLY
#  retry_count: 2
#  health_sensitivity: 100
#  recovery_interval: 1
#  discovery: true

#efalnetd:
#  workers: 1                    # threads that move messages; by default, one for each device
#  cpus: [2]                     # their cores; by default, cores near the device
#  router_memory_mib: 1024       # for all the messages that a router is forwarding
#  nids: auto                    # small or large; auto is small beside an IPv4 network tcp
#  accept_port: 988              # the same on every node; below 1024 it needs privileges
#  accept: secure                # all: also accept unprivileged source ports
#  o2ib_service: 987             # as accept_port, for o2ib
#  o2ib_require_privileged_port: false
#  tcp_fallback: true            # false: fail a message rather than move it to TCP
#  state_directory: /var/lib/efalnetd   # none: keep no state
#  admin_group: none             # a group whose members may change the node, as root may
#  lustre_group: none            # a group that may use Lustre's portals, and so act as any user there
#  reserved_portals: []          # such as [{portal: 40, user: alice}, {portal: 41, group: ops}]
#  user_limits:                  # for each user who is not an administrator
#    connections: 256
#    memory_mib: 1024
#    entries: 262144
#    operations: 65536
