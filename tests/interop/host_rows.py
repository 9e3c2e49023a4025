"""Rows that run more of our programs in a guest: beside kernel LNet, or on its RDMA device."""

import json
import re
import shlex

from common import Skip, expect, wait_for
from daemon import DEVICE_TESTS, GUEST_BUILD
from guest import ipv4
from rows import SHUTDOWN, Row

OWN = ipv4(77)
# The unit's user and capability.
AS_SERVICE = ("/usr/bin/setpriv --reuid 1 --regid 1 --clear-groups "
              "--inh-caps +net_bind_service --ambient-caps +net_bind_service")
# What efalnetd-netns.service runs, and what NetworkNamespacePath= does.
NETNS = f"PATH=/usr/bin INTERFACE=eth0 ADDRESS={OWN}/24 /usr/bin/dash /usr/bin/efalnetd-netns"
IN_NAMESPACE = "nsenter --net=/run/netns/efalnetd"
FILES = "--config /tmp/d/yaml --socket /tmp/d/socket"
CTL = "/usr/bin/efalnetctl --socket /tmp/d/socket"
ON_ETH0 = [{"net type": "tcp", "local NI(s)": [{"interfaces": {"0": "eth0"}}]}]


def configure(kernel, nets, **settings):
    text = json.dumps({"net": nets, "efalnetd": {"workers": 1, **settings}})
    kernel.run(f"mkdir -p -m 777 /tmp/d && echo {shlex.quote(text)} >/tmp/d/yaml")


def start(kernel, prefix=""):
    kernel.run(f"{prefix} {AS_SERVICE} /usr/bin/efalnetd {FILES} >/tmp/d/log 2>&1 & echo $! >/tmp/d/pid")
    wait_for("the guest's daemon", lambda: "ready at" in kernel.run("cat /tmp/d/log"))


def stop(kernel):
    kernel.run("kill $(cat /tmp/d/pid)")
    wait_for("the guest's daemon to end", lambda: kernel.attempt("pidof efalnetd")[0] != 0)


def expect_refusal(kernel, line):
    status, said = kernel.attempt(line)
    is_clear = "kernel LNet is using" in said and "network namespace" in said
    expect(status == 1 and is_clear, f"{line} ended with {status}: {said}")


def refused(pair):
    kernel = pair.kernel
    for port in (988, 9988):  # with another port, the NID would still be the kernel's
        configure(kernel, ON_ETH0, accept_port=port)
        expect_refusal(kernel, f"timeout 20 {AS_SERVICE} /usr/bin/efalnetd {FILES}")
    expect_refusal(kernel, f"{CTL} doctor --config /tmp/d/yaml")
    configure(kernel, [])
    start(kernel)
    try:
        expect_refusal(kernel, f"{CTL} net add --net tcp --if eth0")
    finally:
        stop(kernel)


def in_namespace(pair):
    kernel = pair.kernel
    configure(kernel, ON_ETH0)
    kernel.run(f"mkdir -p /run /var && ln -sfn /run /var/run && modprobe ipvlan && {NETNS} up")
    start(kernel, IN_NAMESPACE)
    try:
        kernel.run(f"{CTL} ping {pair.ours}")
        report = kernel.attempt(f"{CTL} doctor --config /tmp/d/yaml")[1]
        expect("warning  kernel lnet" in report, f"doctor said: {report}")
        for nid in (f"{OWN}@tcp", pair.theirs):
            (answer,) = pair.daemon.ask("ping", nid)["ping"]
            expect([ni["nid"] for ni in answer["peer_ni"]] == [nid], f"{nid} answered {answer}")
    finally:
        stop(kernel)
        kernel.run(f"{NETNS} down")


def port_handed_over(pair):
    """The modules stay loaded meanwhile, which is no reason to refuse."""
    kernel = pair.kernel
    pair.daemon.stop()
    kernel.run("rmmod poke lnet_selftest && lnetctl lnet unconfigure")
    pair.daemon.start(forget=True)
    try:
        configure(kernel, ON_ETH0, state_directory="none")
        start(kernel)
        pair.daemon.ask("ping", pair.theirs)
        stop(kernel)
    finally:
        kernel.restart()
    pair.daemon.ask("ping", pair.theirs)


def applies(pair):
    """Only guests have the daemon, and one plain column is enough."""
    is_plain = pair.their_nids == [f"{ipv4(1)}@tcp"]
    return is_plain and pair.kernel.attempt("test -x /usr/bin/efalnetd-netns")[0] == 0


def device_tests(pair):
    """The tests of the software RC device must hold on Linux's devices too."""
    guest, program = pair.daemon.kernel, GUEST_BUILD / DEVICE_TESTS
    if guest.attempt(f"test -x {program}")[0] != 0:
        raise Skip(f"{DEVICE_TESTS} is not built")
    said = guest.run(f"mkdir -p /dev/shm && RC_TEST_INTERFACE=eth0 {program} --filter 'hardware/*'"
                     " --jobs 1 --color=never")
    passed = int(re.search(r"Passing: (\d+)", said)[1])
    expect(passed, f"no test ran: {said}")
    pair.notes.append(f"{passed} tests")


ROWS = [
    Row("device tests", device_tests, ("siw: got TERMINATE",), applies=lambda pair: pair.daemon.kernel),
    Row("same host: refused", refused, applies=applies),
    Row("same host: own namespace", in_namespace, applies=applies),
    Row("same host: port handed over", port_handed_over, SHUTDOWN, applies=applies),
]
