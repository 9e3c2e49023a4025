"""The rows of lnet_selftest, with the daemon as client, server and console."""

import re
from contextlib import contextmanager
from functools import partial

from common import expect, is_large, net_of, wait_for
from messages import MTU
from rows import Row, is_o2ib

CONCURRENCIES = (1, 16)
LOOPS = 2
# Lustre 2.15 trips a fortified memcpy in its own first brw request, before anything is sent.
OWN_WARNING = (r'field-spanning write .* "&rpc->crpc_bulk"',)


def lst(pair, *commands):
    return pair.kernel.run("export LST_SESSION=1 && " + " && ".join(f"lst {c}" for c in commands))


@contextmanager
def kernel_session(pair, client, server):
    with pair.daemon.client("selftest", "--serve", ready="serving"):
        lst(pair, "new_session interop")
        try:
            lst(pair, f"add_group clients {client}", f"add_group servers {server}")
            yield
        finally:
            lst(pair, "end_session")


def run_batch(pair, test, concurrency):
    name = f"{test}{concurrency}"
    what = "ping" if test == "ping" else f"brw {test} size=1M check=full"
    lst(
        pair,
        f"add_batch {name}",
        f"add_test --batch {name} --from clients --to servers --loop {LOOPS}"
        f" --concurrency {concurrency} {what}",
        f"run {name}",
    )
    query = f"query --timeout 60 {name}"  # the answer waits behind the batch's data
    wait_for(f"the batch {name} to end", lambda: "] is stopped" in lst(pair, query), 100)
    errors = lst(pair, "show_error --session clients servers")
    expect(re.findall(r"Total (\d+) error nodes", errors) == ["0", "0"], errors)


def under_lst(role, test, pair):
    """Each batch is of a fixed length, so the daemon's counters must show all its data."""
    ours, theirs = pair.our_nids[0], pair.their_nids[0]
    with kernel_session(pair, *((ours, theirs) if role == "client" else (theirs, ours))):
        for concurrency in CONCURRENCIES:
            before = bytes_moved(pair)
            run_batch(pair, test, concurrency)
            # A ping's request and reply have 160 bytes each.
            expect_moved(pair, before, LOOPS * concurrency * (320 if test == "ping" else MTU))


def bytes_moved(pair):
    nets = ("efa", "tcp") if pair.spreads else (pair.net,)
    return sum(pair.daemon.bytes_moved(net) for net in nets)


def expect_moved(pair, before, least):
    moved = bytes_moved(pair) - before
    expect(moved >= least, f"{moved} bytes crossed {pair.net}, of at least {least}")


def as_console(test, pair):
    """First the console is its own client. Then the kernel is the client of our node."""
    ours, theirs = pair.our_nids[0], pair.their_nids[0]
    check = () if test == "ping" else ("--size", "1M", "--check", "full")
    seconds = 1 if test == "ping" else 8 if is_o2ib(pair) else 2  # time for 16 MiB
    with pair.daemon.client("selftest", "--serve", ready="serving"):
        for nodes in ((theirs,), (ours, "--from", theirs)):
            for concurrency in CONCURRENCIES:
                before = bytes_moved(pair)
                (result,) = pair.daemon.ask(
                    "selftest", *nodes, "--test", test, *check, "--concurrency", concurrency,
                    "--seconds", seconds, "--timeout", 60,
                )["selftest"]
                expect(result["requests"] and not result["errors"], f"the result is {result}")
                expect_moved(pair, before, 320 if test == "ping" else MTU)


def cluster_check(pair):
    """Every NID of the kernel within reach carries data, and its selftest gives each a bandwidth."""
    report = pair.daemon.ask("check", pair.their_nids[0], "--timeout", 60)
    measured = {path["peer nid"] for path in report["path"] if path.get("mib_per_second")}
    nets = {net_of(nid) for nid in (*pair.our_nids, pair.theirs)}
    wanted = {nid for nid in pair.their_nids if net_of(nid) in nets}
    expect(report["ok"] and measured == wanted, f"the report is {report}")


def has_small_nids(pair):
    return not any(map(is_large, (pair.ours, pair.theirs)))


ROLES = {
    "client": partial(under_lst, "client"),
    "server": partial(under_lst, "server"),
    "console": as_console,
}
ROWS = [
    Row(f"lst {test}, as {role}", partial(run, test), OWN_WARNING, "lnet_selftest", has_small_nids)
    for role, run in ROLES.items()
    for test in ("ping", "read", "write")
] + [Row("cluster check", cluster_check, OWN_WARNING, "lnet_selftest", has_small_nids)]
