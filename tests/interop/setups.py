"""The matrix's columns: a daemon and a kernel, configured to meet in one way."""

import json
from dataclasses import dataclass, field

from common import Skip, expect, net_of, wait_for
from daemon import Daemon, GuestDaemon
from guest import HOST, Guest, Network, ipv4, ipv6
from kernel import Kernel, remote_shell


@dataclass
class Pair:
    daemon: Daemon
    kernel: Kernel
    net: str  # the daemon's, which the traffic must take
    kernel_net: str
    router: Kernel = None
    spreads: bool = False  # the kernel may take any network
    named_nid: str = None
    notes: list = field(default_factory=list)
    provokes: tuple = ()  # as a row's, for every row

    def start_afresh(self):
        """Make the two strangers again, if we may restart the kernel's LNet."""
        if self.kernel.restart_command:
            self.daemon.stop()
            self.kernel.restart()
        if not self.daemon.is_started:
            self.daemon.start(forget=True)
        self.read_nids()
        self.await_routes()

    def await_routes(self):
        def are_up():
            (ours,) = self.daemon.ask("route", "show", "-v")["route"]
            return ours["state"] == "up" and "state: up" in self.kernel.run("lnetctl route show -v")

        if self.router:
            wait_for("the routes to come up", are_up, 130)

    def kernels(self):
        return [kernel for kernel in (self.router, self.kernel, self.daemon.kernel) if kernel]

    def read_nids(self):
        """A large EFA NID may change with each restart."""
        self.our_nids, self.their_nids = self.daemon.nids(), self.kernel.nids()
        ours = [nid for nid in self.our_nids if net_of(nid) == self.net]
        theirs = [nid for nid in self.their_nids if net_of(nid) == self.kernel_net]
        expect(ours and theirs, f"both nodes need an interface on {self.net}")
        self.ours = ours[0]
        self.theirs = self.named_nid if self.named_nid in theirs else theirs[0]
        # Where the kernel may see our messages come from.
        self.last_hops = self.our_nids if self.spreads else ours
        if self.router:
            self.last_hops = [self.router.nid(self.kernel_net)]


@dataclass
class Setup:
    """The last of `nets` is under test."""

    nets: tuple
    large: bool = False
    multi_rail: bool = False
    routed: bool = False
    driver: str = None  # of the guests' software RDMA devices, for o2ib

    @property
    def uses_ipv6(self):
        return self.large and "tcp" in self.nets


SETUPS = {
    "efa-small": Setup(("tcp", "efa")),
    "efa-large": Setup(("efa",), large=True),
    "tcp-ipv4": Setup(("tcp",)),
    "tcp-ipv6": Setup(("tcp",), large=True),
    "multi-rail": Setup(("tcp", "efa"), multi_rail=True),
    "routed": Setup(("tcp",), routed=True),
    "o2ib-rxe": Setup(("o2ib",), driver="rxe"),
    "o2ib-siw": Setup(("o2ib",), driver="siw"),
}
FAR_NET = "tcp1"
DAEMON_GUEST = 9
# lst makes a kernel connect to itself. That often fails on iWARP, where ko2iblnd's passive side
# sends too early. So it gets a TCP network for that alone, on an address of its own, since both
# LNDs connect from TCP port 1023.
TCP_ALIAS = ipv4(101)
TCP_TO_ITSELF = ("net add --net tcp --if eth0:1", "udsp add --src tcp --priority 0",
                 f"peer add --prim_nid {ipv4(1)}@o2ib --nid {TCP_ALIAS}@tcp")


def daemon_config(setup):
    names = {
        "tcp": ipv6(HOST) if setup.uses_ipv6 else ipv4(HOST),
        "efa": f"soft:{ipv4(HOST)}",
        "o2ib": "eth0",
    }
    return {
        "net": [
            {"net type": net, "local NI(s)": [{"interfaces": {"0": names[net]}}]}
            for net in setup.nets
        ],
        "route": [{"net": FAR_NET, "gateway": f"{ipv4(1)}@tcp"}] if setup.routed else [],
        "efalnetd": {"workers": 2, "tcp_fallback": setup.multi_rail},
    }


def start_kernel(guest, number, setup, nets, more):
    """`more` is lnetctl's commands after the networks."""
    address = f"{ipv6(number)}/64" if setup.uses_ipv6 else f"{ipv4(number)}/24"
    guest.bring_up(address, setup.driver)
    boot = [
        # Every error is to reach the log, those of the network too.
        "modprobe libcfs libcfs_console_ratelimit=0",
        "echo +neterror >/sys/kernel/debug/lnet/printk",
        "modprobe lnet tiny_router_buffers=512 small_router_buffers=4096 large_router_buffers=256",
        "modprobe ksocklnd",
    ]
    if "efa" in nets:
        boot += [f"modprobe softefa address={ipv4(number)}", "modprobe kefalnd"]
    if "o2ib" in nets:
        boot += ["modprobe ko2iblnd"]
    guest.run(*boot)

    commands = ["lnet configure --large" if setup.large else "lnet configure"]
    commands += [f"net add --net {net} --if {'efa_0' if net == 'efa' else 'eth0'}" for net in nets]
    start = " && ".join(f"lnetctl {command}" for command in commands + more)
    start += " && modprobe -a poke lnet_selftest"
    end = "rmmod poke lnet_selftest && lnetctl lnet unconfigure"
    return Kernel(guest.shell, f"if [ -d /sys/module/poke ]; then {end}; fi && {start}")


def place_daemon(image, network, build, config, driver, cleanup):
    """The host needs no RDMA of its own: a daemon that uses `driver` gets a guest."""
    if not driver:
        return Daemon(build, config, config.parent, network.prefix)
    guest = Guest(image, network, DAEMON_GUEST, config.parent, cleanup)
    guest.bring_up(f"{ipv4(DAEMON_GUEST)}/24", driver)
    return GuestDaemon(guest, config, config.parent)


def start_routing(router):
    """A router waits out two of its intervals before it forwards, so shorten those meanwhile."""
    folder = "/sys/module/lnet/parameters"
    paths = [f"{folder}/alive_router_check_interval", f"{folder}/router_ping_timeout"]
    usual = router.run(f"cat {' '.join(paths)}").split()
    router.restart()
    router.run(f"echo 1 | tee {' '.join(paths)} && lnetctl set routing 1")
    wait_for("the router to forward", lambda: "enable: 1" in router.run("lnetctl routing show"))
    for path, value in zip(paths, usual):
        router.run(f"echo {value} >{path}")


def pair_with_guests(name, image, build, folder, cleanup):
    setup = SETUPS[name]
    if "efa" in setup.nets and not image.has_efa:
        raise Skip("this Lustre tree has no kefalnd")
    if setup.large and not image.has_large_nids:
        raise Skip("this Lustre has no large NIDs")
    if setup.driver:
        image.require_o2ib(setup.driver)
    network = Network(name, cleanup)

    def boot(number, nets, *more):
        guest = Guest(image, network, number, folder, cleanup)
        return start_kernel(guest, number, setup, nets, list(more))

    config = folder / "efalnetd.yaml"
    config.write_text(json.dumps(daemon_config(setup), indent=2))
    daemon = place_daemon(image, network, build, config, setup.driver, cleanup)
    net = setup.nets[-1]
    if setup.routed:
        router = boot(1, (net, FAR_NET))
        start_routing(router)
        kernel = boot(2, (FAR_NET,), f"route add --net {net} --hop 1 --gateway {ipv4(1)}@{FAR_NET}")
        return Pair(daemon, kernel, net, FAR_NET, router)
    if setup.driver == "siw":
        kernel = boot(1, setup.nets, *TCP_TO_ITSELF)
        kernel.run(f"ip address add {TCP_ALIAS}/24 dev eth0 label eth0:1")
        return Pair(daemon, kernel, net, net)
    has_preference = len(setup.nets) > 1 and not setup.multi_rail
    rules = [f"udsp add --src {net} --priority 0"] if has_preference else []
    kernel = boot(1, setup.nets, *rules)
    return Pair(daemon, kernel, net, net, spreads=setup.multi_rail)


def pair_with_node(arguments, folder):
    daemon = Daemon(arguments.build, arguments.config, folder)
    kernel = Kernel(remote_shell(arguments.shell), arguments.restart)
    expect(arguments.node in kernel.nids(), f"the node does not list {arguments.node}")
    net = net_of(arguments.node)
    return Pair(daemon, kernel, net, net, named_nid=arguments.node)
