"""The rows in which a kernel client reaches a kernel server through daemons."""

import re
import time
from contextlib import contextmanager
from functools import partial

from common import Skip, expect, wait_for
from messages import MTU
from rows import Row
from selftest_rows import CONCURRENCIES, LOOPS, OWN_WARNING, lst, run_batch

# Sizes in bytes, round the limits of an EFA frame, a page, a message and an RPC.
FILE_SIZES = (0, 1, 4095, 4096, 8744, 65537, MTU, MTU + 1, 5 * MTU + 3, 24 * MTU)
DD_MIB = 16
TIMED_OUT = re.compile(r"Request sent has (timed out|failed)")

# The servers say these at their start, and the client as it mounts, with or without a router.
MOUNTING = (
    r"Lustre: (Lustre: Build Version|Mounted rig|Unmounted rig)",
    r"Lustre: (MGS|rig-|ctl-rig|srv-rig|cli-ctl-rig|osd-wbcfs)[^!]*$",
    # An MDC can connect before its LMV has the target.
    r"lmv_notify\(\)\) activation of \S+ failed: -22",
    # A slow server's early reply, the only kind at offset 0, can come after its real reply.
    r"Dropping PUT from \S+ portal 4 match \d+ offset 0 length 224:",
)
# What kernels say of a gateway that leaves and returns.
ROUTE_CHANGE = (
    r"route to \S+ through \S+ has gone from", "gateway but routing feature is not turned on",
    # Their pings, if one is due while it is away.
    "Error -111 connecting", "was refused: check that Lustre", "Deleting packet type 2 len 0 ",
    "No usable routes to ", r"TX\[(IMMEDIATE|CONN_PROBE)\] completion with err.* vendor\[15\]",
    r"(aborting|canceling) TX type\[(IMMEDIATE|CONN_PROBE)\]",
)


@contextmanager
def carrying(site, least):
    """The daemons must forward that many bytes, over the client's network under test."""
    forwarded, near = site.forwarded_bytes(), site.near_bytes()
    yield
    forwarded, near = site.forwarded_bytes() - forwarded, site.near_bytes() - near
    expect(min(forwarded, near) >= least, f"{forwarded} bytes were forwarded, and {near} crossed "
           f"{site.layout.near[-1]}, of at least {least}")
    for gateway in site.gateways:
        drops = {k: n for k, n in gateway.statistics().items() if k.startswith("route_drop") and n}
        expect(not drops, f"a gateway has dropped messages: {drops}")


def ping(site):
    site.client.run(f"lnetctl ping --timeout 20 {site.server_nid}")
    site.server.run(f"lnetctl ping --timeout 20 {site.client_nid}")


def through_lst(test, site):
    lst(site, "new_session interop")
    try:
        lst(site, f"add_group clients {site.client_nid}", f"add_group servers {site.server_nid}")
        for concurrency in CONCURRENCIES:
            with carrying(site, LOOPS * concurrency * (320 if test == "ping" else MTU)):
                run_batch(site, test, concurrency)
    finally:
        lst(site, "end_session")


def serve(site):
    """One MDT and two OSTs, in memory."""
    site.server.run("modprobe -a osd_wbcfs mgs mgc mdt mdd lod osp ofd lustre")
    for kind, index in (("MDT", 0), ("OST", 0), ("OST", 1)):
        site.server.run(
            f"mkdir -p /srv/{kind}{index} && LUSTRE=/lustre OSD_WBC_FSNAME=rig OSD_WBC_PRIMARY_MDT=1"
            f" OSD_WBC_TGT_TYPE={kind} OSD_WBC_INDEX={index} OSD_WBC_MGS_NID={site.server_nid}"
            f" mount.lustre lustre-wbcfs /srv/{kind}{index}"
        )
    site.server.run("lctl set_param -n 'mdt.*.identity_upcall=NONE'")

    # lctl colours what it writes to a terminal.
    states = "lctl get_param -n 'osp.*.prealloc_status' | cat"

    wait_for("the MDT to reach both OSTs", lambda: site.server.run(states).split() == ["0"] * 2, 120)
    site.client.run("modprobe -a mgc osc mdc lov lmv lustre && mkdir -p /mnt")
    site.is_serving = True


@contextmanager
def mounted(site):
    if not site.has_file_system:
        raise Skip("this Lustre tree has no server with osd-wbcfs")
    if not site.is_serving:
        serve(site)
    site.client.run(f"mount.lustre {site.server_nid}:/rig /mnt")
    try:
        yield
    finally:
        site.client.run("umount /mnt")


def checksums(site, folder):
    return site.client.run(f"cd {folder} && find . -type f | sort | xargs md5sum")


def file_tree(site):
    site.client.run(f"head -c {max(FILE_SIZES) + 100} /dev/urandom >/tmp/noise")
    site.client.run("mkdir -p /tmp/tree/large /tmp/tree/small/deep")
    for index, size in enumerate(FILE_SIZES):
        site.client.run(f"tail -c +{index + 1} /tmp/noise | head -c {size} >/tmp/tree/large/{size}")
    site.client.run("for i in $(seq 100); do seq $i $((37 * i)) >/tmp/tree/small/deep/$i; done")
    with carrying(site, 2 * sum(FILE_SIZES)):
        with mounted(site):
            site.client.run("mkdir /mnt/tree && lfs setstripe -c 2 /mnt/tree")
            site.client.run("cp -r /tmp/tree/. /mnt/tree && sync")
        with mounted(site):
            expect(checksums(site, "/mnt/tree") == checksums(site, "/tmp/tree"), "the files differ")


def under_dd(upset, site):
    """Writes and reads a file with direct I/O, over and over, while a gateway goes and returns."""
    client, gateway = site.client, site.gateways[0]

    def rounds():
        expect(client.attempt("test -s /tmp/dd.failed")[0], client.attempt("cat /tmp/dd.failed")[1])
        return int(client.run("wc -l </tmp/dd.rounds"))

    def await_rounds(what):
        begun = rounds()
        wait_for(what, lambda: time.sleep(0.5) or rounds() >= begun + 2, 400)

    with mounted(site):
        client.run(f"head -c {DD_MIB * MTU} /dev/urandom >/tmp/dd.source")
        client.run("rm -f /tmp/dd.stop /tmp/dd.done && : >/tmp/dd.rounds && : >/tmp/dd.failed")
        file = f"/mnt/{upset}"
        client.run(
            f"(until [ -e /tmp/dd.stop ]; do"
            f" dd if=/tmp/dd.source of={file} bs=4M oflag=direct conv=notrunc 2>/tmp/dd.log &&"
            f" dd if={file} bs=4M iflag=direct 2>/tmp/dd.log | cmp - /tmp/dd.source >>/tmp/dd.log ||"
            f" {{ echo dd: $(cat /tmp/dd.log) >/tmp/dd.failed; break; }}; echo >>/tmp/dd.rounds; done;"
            f" touch /tmp/dd.done) >/dev/null 2>&1 &"
        )
        try:
            before = gateway.statistics()["route_length"]
            await_rounds("dd to start")
            expect(gateway.statistics()["route_length"] > before + MTU, "the gateway carries nothing")
            began = time.monotonic()
            getattr(gateway, upset)()
            await_rounds("dd to go on through the other gateway")
            site.notes.append(f"two more rounds took {time.monotonic() - began:.0f} s")
            gateway.start()
            site.await_routes()
            await_rounds("dd to go on through both gateways")
            expect(gateway.statistics()["route_length"] > MTU, "the gateway is not used again")
        finally:
            client.run("touch /tmp/dd.stop")
            wait_for("dd to end", lambda: client.attempt("test -e /tmp/dd.done")[0] == 0, 400)
        rounds()
    if upset == "stop":
        logs = [kernel.run("dmesg") for kernel in site.kernels()]
        expect(not any(map(TIMED_OUT.search, logs)), "a Lustre request has timed out")


def has_two_gateways(site):
    return len(site.gateways) == 2


ROWS = [
    Row("routed: ping", ping, needs="lnet"),
    *(
        Row(f"routed: lst {test}", partial(through_lst, test), OWN_WARNING, "lnet_selftest")
        for test in ("ping", "read", "write")
    ),
    Row("routed: file system", file_tree, MOUNTING, "lnet", lambda site: not site.layout.chained),
    Row("routed: a gateway stops under dd", partial(under_dd, "stop"), MOUNTING + ROUTE_CHANGE, "lnet",
        has_two_gateways),
    # Messages are lost with it, so the kernels have much to say.
    Row("routed: a gateway is killed under dd", partial(under_dd, "kill"), ("Lustre|LNet",), "lnet",
        has_two_gateways),
]
