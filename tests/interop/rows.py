"""The matrix's rows, in the order in which they run. A row passes unless it raises."""

import errno
import re
import time
from dataclasses import dataclass
from functools import partial
from typing import Callable

import messages
from common import Failure, Skip, expect, net_of, wait_for
from kernel import nids_in
from messages import MTU, address, daemon_get, daemon_put, kernel_get, kernel_put, new_number

# 8743 bytes is the most that EFA sends without a READ.
SIZES = (1, 8743, 8744, 65537, MTU)
# 3976 bytes is the most that o2ib sends without a WRITE. A kernel's buffer is a list of pages.
O2IB_SIZES = (3975, 3976, 3977, 4095, 4096, 4097, MTU - 1)
# Lengths asked for, and the room that there is.
CUTS = ((3000, 100), (65537, 100), (65537, 10000))
SILENCE = 200


@dataclass
class Row:
    name: str
    run: Callable
    provokes: tuple = ()  # patterns for the complaints that the kernel may log
    needs: str = "poke"  # a kernel module
    applies: Callable = lambda pair: True


def daemon_ping(pair):
    pair.start_afresh()
    (answer,) = pair.daemon.ask("ping", pair.theirs, "--timeout", messages.PATIENCE)["ping"]
    listed = {interface["nid"] for interface in answer["peer_ni"]}
    expect(listed == set(pair.their_nids), f"the answer lists {listed}")


def kernel_ping(pair):
    pair.start_afresh()
    answer = pair.kernel.run(f"lnetctl ping --timeout {messages.PATIENCE} {pair.ours}")
    expect(set(nids_in(answer)) == set(pair.our_nids), f"the answer is {answer}")


def expect_acquainted(pair):
    def daemon_knows():
        return any(
            peer["Multi-Rail"] and {each["nid"] for each in peer["peer ni"]} == set(pair.their_nids)
            for peer in pair.daemon.ask("peer", "show")["peer"]
        )

    def kernel_knows():
        peer = pair.kernel.attempt(f"lnetctl peer show --nid {pair.ours}")[1]
        return "multi-rail: true" in peer.lower() and set(nids_in(peer)) == set(pair.our_nids)

    wait_for("the daemon to list all the kernel's NIDs as one peer", daemon_knows)
    wait_for("the kernel to list all our NIDs as one peer", kernel_knows)


def daemon_discovery(pair):
    daemon_put(pair, 1)
    expect_acquainted(pair)


def kernel_discovery(pair):
    pair.kernel.run(f"lnetctl discover {pair.ours}")
    expect_acquainted(pair)


def truncation(put, get, pair):
    for size, room in CUTS:
        put(pair, size, room)
        get(pair, size, room)


def o2ib_sizes(put, get, pair):
    for size in O2IB_SIZES:
        put(pair, size)
        get(pair, size)


def is_refused(pair, size, is_kernel_get=False):
    """Only EFA's READ flows and o2ib's GET_REQ say that nothing matched. The rest get silence."""
    return size > 8743 and (pair.net == "efa" or (is_o2ib(pair) and is_kernel_get))


def daemon_no_match(pair):
    for size in (100, 65537):
        patience = messages.PATIENCE if is_refused(pair, size) else 1
        for verb, *options in (("put", "--ack", "-"), ("get", "--length", size)):
            bits, began = new_number(), time.monotonic()
            done, report = messages.ask_kernel(
                pair, verb, size, bits, *address(bits + 1), *options,
                data=bytes(size), patience=patience,
            )
            expect(done.returncode == 1 and not done.stdout, f"a {verb} with wrong bits succeeded")
            expect(time.monotonic() - began < messages.PATIENCE, f"a {verb} missed the refusal")
            expect(set(report.events) == {"UNLINK"}, f"the kernel had {report.events}")
            messages.expect_buffer(report, size, bits)
    daemon_put(pair, 65537)


def kernel_no_match(pair):
    for size in (100, 65537):
        for verb in ("put", "get"):
            refused = is_refused(pair, size, verb == "get") and not pair.spreads
            bits = new_number()
            with messages.server(pair, bits + 1, bytes(size)):
                messages.start_from_kernel(pair, verb, size, bits)
                report = pair.kernel.finish(messages.PATIENCE if refused else 1)
            answers = [report.events[kind] for kind in ("ACK", "REPLY") if kind in report.events]
            expect(all(event.status for event in answers), f"the kernel had {report.events}")
            statuses = [event.status for event in report.events.values()]
            expect(-errno.ENODATA in statuses or not refused, f"no refusal in {report.events}")
            messages.expect_buffer(report, size, bits)
    kernel_put(pair, 65537)


def exchange(pair):
    for move in (kernel_put, daemon_put, kernel_get, daemon_get):
        move(pair, 100)
        move(pair, MTU)


def recover(pair, put):
    """A message to a node's previous life may be lost. The notes say how many were."""
    pair.read_nids()
    pair.await_routes()
    began = time.monotonic()
    for lost in range(12):
        try:
            put(pair, 100, patience=5)
            break
        except Failure as failure:
            expect(lost < 11, f"no traffic after {time.monotonic() - began:.0f} s: {failure}")
    if lost:
        pair.notes.append(f"{lost} lost at first")
    exchange(pair)


def daemon_restart(end, put, pair):
    getattr(pair.daemon, end)()
    pair.daemon.start()
    recover(pair, put)


def kernel_restart(put, pair):
    pair.kernel.restart()
    recover(pair, put)


def watch_for_held_message(node):
    """Return a function that waits for one. A kernel's count of them drifts up with each resend."""
    idle = min(node.statistics()["msgs_alloc"] for _ in range(3))
    return partial(wait_for, "the PUT to be held", lambda: node.statistics()["msgs_alloc"] > idle)


def sender_killed(pair):
    """A lazy portal holds our PUT half done until its client is dead."""
    bits, data = new_number(), messages.pattern(MTU, new_number())
    pair.kernel.poke("lazy", 1)
    try:
        put = ("put", pair.theirs, *address(bits), "--ack", "--timeout", 100)
        await_held = watch_for_held_message(pair.kernel)
        with pair.daemon.client(*put, pair.daemon.file(data)) as client:
            await_held()
            client.kill()
        pair.kernel.poke("offer", MTU, bits, bits)
        report = pair.kernel.finish()
    finally:
        pair.kernel.poke("lazy", 0)
    expect("PUT" in report.events, f"the kernel had {report.events}")
    if report.events["PUT"].status == 0:
        messages.expect_buffer(report, MTU, bits, data)
    recover(pair, daemon_put)


def receiver_killed(pair):
    """A delay rule holds the PUT: before its READ or WRITE, or over TCP before its ACK."""
    bits, daemon = new_number(), pair.daemon

    def rdma_bytes():
        return 0 if pair.net.startswith("tcp") else daemon.bytes_moved(pair.net)

    with messages.listener(pair, bits) as client:
        await_held, before = watch_for_held_message(daemon), rdma_bytes()
        added = daemon.attempt("fault", "delay", "add", "-s", "*", "-d", "*", "-m", "PUT",
                               "-p", messages.PORTAL, "--count", 1, "-l", 60)
        expect(added.returncode == 0, added.stderr.decode().strip())
        try:
            messages.start_from_kernel(pair, "put", MTU, bits)
            await_held()
            time.sleep(0.1)  # a lazy portal would have stored it by now
            expect(rdma_bytes() - before < MTU, "the daemon has read the whole PUT")
        finally:
            client.kill()
            client.wait()
            daemon.attempt("fault", "delay", "del", "-a")
            report = pair.kernel.finish(3)
    expect("SEND" in report.events and "ACK" not in report.events, f"it ended in {report.events}")
    exchange(pair)


def await_full_health(pair):
    """The kernel avoids a NID that has refused a message, until its next recovery ping."""

    def is_healthy():
        peer = pair.kernel.run(f"lnetctl peer show -v 3 --nid {pair.ours}")
        return set(re.findall(r"health value: (\d+)", peer)) == {"1000"}

    wait_for("the kernel to find all our NIDs healthy", is_healthy)


def both_rails(pair):
    await_full_health(pair)
    nets = {net_of(move(pair, MTU)) for move in (kernel_put, kernel_get) for _ in range(4)}
    expect(nets == {"efa", "tcp"}, f"the kernel's messages took only {nets}")
    nets = {net_of(move(pair, MTU)) for move in (daemon_put, daemon_get) for _ in range(2)}
    expect(nets == {"efa"}, f"our messages took {nets}, where EFA is preferred")


def rail_removed(pair):
    pair.kernel.run("lnetctl net del --net efa")
    pair.their_nids = pair.kernel.nids()
    (pair.theirs,) = pair.their_nids
    pair.last_hops = [nid for nid in pair.our_nids if net_of(nid) == "tcp"]
    expect_acquainted(pair)
    exchange(pair)
    pair.kernel.run("lnetctl net add --net efa --if efa_0")
    pair.read_nids()
    expect_acquainted(pair)
    wait_for("our messages to return to EFA", lambda: net_of(daemon_put(pair, MTU)) == "efa")


def traffic(pair):
    counters = pair.daemon.statistics()
    return counters["send_count"] + counters["recv_count"]


def fall_silent(pair):
    """Strangers at first, so that neither is still pinging a NID from an earlier row."""
    pair.start_afresh()
    exchange(pair)
    pair.silence = time.monotonic(), traffic(pair)


def after_silence(pair):
    if not hasattr(pair, "silence"):
        raise Skip("there was no traffic before it")
    began, count = pair.silence
    time.sleep(max(0, began + SILENCE - time.monotonic()))
    # A router's neighbours must go on pinging it.
    expect(pair.router or traffic(pair) == count, "messages broke the silence")
    exchange(pair)


NO_MATCH = (rf"Dropping (PUT|GET) from \S+ portal {messages.PORTAL} ", "PUT_NACK from ")
# When an iWARP peer disconnects, the kernel may see its flushed receives before the event.
FLUSHED = (r"Rx from \S+@o2ib failed: 5$", r"Closing conn .*@o2ib: error -5\b")
# LNet says these whenever it is shut down, even if it has never had a peer.
SHUTDOWN = ("Active lazy portal 0 on exit", r"lnet_acceptor_remove_socket.*Interface \S+ not found",
            *FLUSHED)
# We push to a peer that has restarted. If that overtakes our answer to its discovery ping, the
# kernel withdraws the ping, and then drops the answer.
RESTART = (*SHUTDOWN, r"Dropping REPLY from \S+ for invalid MD")


def is_o2ib(pair):
    return pair.net.startswith("o2ib")


def rows_from(side, ping, discovery, put, get, no_match):
    yield Row(f"{side}: ping", ping, SHUTDOWN, needs="lnet")
    yield Row(f"{side}: discovery", discovery)
    for verb, move in (("PUT", put), ("GET", get)):
        for size in SIZES:
            yield Row(f"{side}: {verb} {size}", partial(move, size=size))
    yield Row(f"{side}: o2ib's boundaries", partial(o2ib_sizes, put, get), applies=is_o2ib)
    yield Row(f"{side}: truncation", partial(truncation, put, get))
    yield Row(f"{side}: no match", no_match, NO_MATCH)


def is_multi_rail(pair):
    return pair.spreads


TRANSFERS = [
    *rows_from("daemon", daemon_ping, daemon_discovery, daemon_put, daemon_get, daemon_no_match),
    *rows_from("kernel", kernel_ping, kernel_discovery, kernel_put, kernel_get, kernel_no_match),
    Row("both rails carry data", both_rails, applies=is_multi_rail),
    Row("EFA removed and added", rail_removed, applies=is_multi_rail),
]
UPSETS = [
    Row("sending client killed", sender_killed),
    Row("receiving client killed", receiver_killed, ("PUT_NACK from ",)),
    Row("daemon restarted, kernel sends", partial(daemon_restart, "stop", kernel_put), FLUSHED),
    Row("daemon killed, daemon sends", partial(daemon_restart, "kill", daemon_put), FLUSHED),
    Row("LNet restarted, daemon sends", partial(kernel_restart, daemon_put), RESTART),
    Row("LNet restarted, kernel sends", partial(kernel_restart, kernel_put), RESTART),
    Row("traffic before silence", fall_silent, SHUTDOWN),
]
AFTER_SILENCE = Row(f"traffic after {SILENCE} s of silence", after_silence)
