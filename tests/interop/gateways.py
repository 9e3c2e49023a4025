"""The matrix's columns in which daemons route between a kernel client and a kernel server."""

import json
from dataclasses import dataclass

from common import Skip, wait_for
from guest import HOST, Guest, Network, ipv4
from setups import DAEMON_GUEST, Setup, place_daemon, start_kernel, start_routing

CLIENT, SERVER, KERNEL_ROUTER = 1, 2, 3

# With any gateway: kefalnd takes a routed request's source for its neighbour, and the kernel logs
# an error for each new peer network that its selection rule is not about.
EFA_CLIENT_SAYS = (r"No peer NI for gateway \S+@(tcp1|o2ib)\.", "Failed to apply UDSPs on lpn ")


@dataclass
class Layout:
    """The client is on `near`, the last of which is under test, and the daemons' far side is `far`."""

    near: tuple
    gateways: int = 2
    chained: bool = False  # a kernel router leads on from tcp1 to the server on tcp2
    driver: str = None  # the far side is o2ib on this software RDMA device, with one gateway

    @property
    def far(self):
        return "o2ib" if self.driver else "tcp1"

    def near_address(self, index):
        return ipv4(DAEMON_GUEST if self.driver else HOST - 2 * index)

    def far_address(self, index):
        return ipv4(DAEMON_GUEST if self.driver else HOST - 2 * index - 1)


SITES = {
    "gateway-efa": Layout(("tcp", "efa")),
    "gateway-tcp": Layout(("tcp",)),
    "gateway-chain": Layout(("tcp",), gateways=1, chained=True),
    "gateway-o2ib": Layout(("tcp", "efa"), gateways=1, driver="rxe"),
}


def gateway_config(layout, index):
    names = {
        "tcp": layout.near_address(index),
        "efa": f"soft:{layout.near_address(index)}",
        "tcp1": layout.far_address(index),
        "o2ib": "eth0",
    }
    return {
        "net": [
            {"net type": net, "local NI(s)": [{"interfaces": {"0": names[net]}}]}
            for net in (*layout.near, layout.far)
        ],
        "route": [{"net": "tcp2", "gateway": f"{ipv4(KERNEL_ROUTER)}@tcp1"}] * layout.chained,
        "routing": {"enable": 1},
        "efalnetd": {"workers": 2},
    }


def routes(nets, gateways):
    return [f"route add --net {net} --gateway {gateway}" for net in nets for gateway in gateways]


class Site:
    """It stands where the other columns have a Pair."""

    def __init__(self, name, image, build, folder, cleanup):
        self.layout = layout = SITES[name]
        if "efa" in layout.near and not image.has_efa:
            raise Skip("this Lustre tree has no kefalnd")
        if layout.driver:
            image.require_o2ib(layout.driver)
        self.has_file_system = image.has_file_system
        self.notes = []
        self.provokes = EFA_CLIENT_SAYS if "efa" in layout.near else ()
        self._guests = []
        network = Network(name, cleanup)

        def boot(number, nets, commands):
            self._guests.append(Guest(image, network, number, folder, cleanup))
            setup = Setup(nets, driver=layout.driver if "o2ib" in nets else None)
            return start_kernel(self._guests[-1], number, setup, nets, commands)

        indexes = range(layout.gateways)
        for number in range(HOST - 2 * layout.gateways + 1, HOST):
            network.add_address(number)
        self.gateways = []
        for index in indexes:
            home = folder / f"gateway{index}"
            home.mkdir()
            config = home / "efalnetd.yaml"
            config.write_text(json.dumps(gateway_config(layout, index)))
            self.gateways.append(place_daemon(image, network, build, config, layout.driver, cleanup))
            cleanup.callback(self.gateways[-1].stop)
        self.daemon = self.gateways[0]

        far = "tcp2" if layout.chained else layout.far
        near_nids = [f"{layout.near_address(index)}@tcp" for index in indexes]
        back = routes(layout.near, [f"{layout.far_address(index)}@{layout.far}" for index in indexes])
        self.kernel_router = None
        if layout.chained:
            self.kernel_router = boot(KERNEL_ROUTER, ("tcp1", "tcp2"), back)
            back = routes(layout.near, [f"{ipv4(KERNEL_ROUTER)}@tcp2"])
        rule = ["udsp add --dst '*.*.*.*@efa' --priority 0"] * ("efa" in layout.near)
        self.kernel = self.client = boot(CLIENT, layout.near, rule + routes([far], near_nids))
        rule = ["udsp add --dst efa --priority 0"] * ("efa" in layout.near)
        self.server = boot(SERVER, (far,), rule + back)
        self.router = True  # so the rig ignores what the kernels log until the routes are up
        self.client_nid, self.server_nid = f"{ipv4(CLIENT)}@tcp", f"{ipv4(SERVER)}@{far}"
        self.is_serving = False

    def kernels(self):
        return [kernel for kernel in (self.client, self.server, self.kernel_router) if kernel]

    def start_afresh(self):
        for gateway in self.gateways:
            gateway.start(forget=True)
        if self.kernel_router:
            start_routing(self.kernel_router)
        self.server.restart()
        self.client.restart()
        self.await_routes()

    def await_routes(self):
        def are_up():
            shown = [kernel.run("lnetctl route show -v") for kernel in self.kernels()]
            ours = self.daemon.ask("route", "show", "-v")["route"]
            return all("state: down" not in text for text in shown) and all(
                route["state"] == "up" for route in ours
            )

        wait_for("the routes to come up", are_up, 130)

    def total(self, measure):
        return sum(measure(gateway) for gateway in self.gateways if gateway.is_started)

    def forwarded_bytes(self):
        return self.total(lambda gateway: gateway.statistics()["route_length"])

    def near_bytes(self):
        """What has crossed the client's network under test."""
        return self.total(lambda gateway: gateway.bytes_moved(self.layout.near[-1]))

    def halt(self):
        for gateway in self.gateways:  # first, since a router is slow to stop if its peers are silent
            gateway.halt()
        for guest in self._guests:
            guest.halt()
