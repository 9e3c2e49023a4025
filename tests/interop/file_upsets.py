"""Rows in which something fails while efalnetfs reads."""

import errno
import hashlib
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from common import expect, wait_for
from file_rows import outcome
from file_server import NODES
from file_site import SOURCE
from file_speed import make_big
from rows import Row

OUTAGE = 20
# Seconds for a write itself, and for the server to notice that its time-out has passed.
SLACK = 5


def await_flow(site):
    daemon = site.daemons["tcp"]
    before = daemon.bytes_moved("tcp")
    wait_for("data to flow", lambda: daemon.bytes_moved("tcp") > before + (4 << 20), 60)


@contextmanager
def reading(site, path):
    """Reads the big file over and over, past the cache. Every pass must end, and be right."""
    expected, is_over = site.kernel("cat big/digest").split()[0], threading.Event()

    def repeat():
        while not is_over.is_set():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                expect(hashlib.md5(file.read()).hexdigest() == expected, "the data differs")

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(repeat)
        try:
            await_flow(site)
            yield
        finally:
            is_over.set()
        reader.result()


def hold_up(site):
    """Seconds until the kernel's client has write locks on all of the big file. Its data stay."""
    began = time.monotonic()
    site.kernel_bytes("truncate -s $(stat -c %s big/file) big/file &&"
                      " dd if=big/file of=big/file bs=1M count=2 conv=notrunc,fsync status=none &&"
                      " lfs data_version -w big/file")
    waited, limit = time.monotonic() - began, int(site.server.get("bulk_timeout"))
    expect(waited < limit + SLACK, f"the writer took {waited:.0f} s, and a bulk time-out is {limit} s")
    return f"the kernel's writer took {waited:.0f} s"


def killed(site):
    make_big(site)
    with subprocess.Popen(site.command("tcp", "cat", f"{SOURCE}/big/file"), stdout=subprocess.DEVNULL) as cat:
        await_flow(site)
        cat.kill()
    expect(cat.returncode < 0, "it ended before it was killed")
    return f"({hold_up(site)})"


def restart_daemon(site):
    site.daemons["tcp"].kill()
    site.daemons["tcp"].start()


def drop_link(site):
    site.network.set_host_link(False)
    time.sleep(OUTAGE)
    site.network.set_host_link(True)


def evict(site):
    for service in ("mdt", "obdfilter"):
        uuids = set(re.findall(r"efalnetfs-\w+", site.server.get(f"{service}.*.exports.*.uuid")))
        expect(uuids, f"no {service} knows efalnetfs")
        site.server.set(*(f"{service}.*.evict_client={uuid}" for uuid in uuids))


def under_read(upset, site):
    make_big(site)
    with site.mounted("tcp", "big") as point, reading(site, point / "file"):
        began = time.monotonic()
        upset(site)
        note = hold_up(site)
    return f"({note}, and the read was over within {time.monotonic() - began:.0f} s)"


def lost_ost(site):
    site.make("lost", "lfs setstripe -c 1 -i 1 plain && lfs mirror create -N -i 1 -N -i 0 mirrored",
              "seq 1000 | tee plain >mirrored && lfs mirror resync mirrored")
    data = site.kernel_bytes("cat lost/plain")
    site.forget()
    site.server.run("umount /srv/ost1")
    try:
        done = site.attempt("tcp", "--timeout", 5, "cat", f"{SOURCE}/lost/plain")
        expect(done.returncode == 1 and not done.stdout and b"OST0001" in done.stderr, f"cat gave {done}")
        with site.mounted("tcp", "lost", "--timeout", 5) as point:
            expect(outcome((point / "plain").read_bytes) == errno.EIO, "the mount gave no EIO")
            expect((point / "mirrored").read_bytes() == data, "the other mirror differs")
    finally:
        site.server.mount("ost1")
    site.kernel_bytes("cat lost/plain")


def server_crashes(fails_over, site):
    """The last write is only in the kernel client's memory, so it must be replayed before we read."""
    server = site.server
    make_big(site)
    site.make("replay", "echo old >file && sync")
    with site.mounted("tcp", "", "--timeout", 900) as point, ThreadPoolExecutor(1) as pool:
        expect((point / "replay/file").read_bytes() == b"old\n", "the file differs")
        server.commit()
        with reading(site, point / "big/file"):
            site.kernel("echo new >>replay/file && mv replay/file replay/moved")
            server.crash()
            small = pool.submit((point / "replay/moved").read_bytes)
            server.boot(next(number for number in NODES if (number != server.number) == fails_over))
            server.serve()
            expect(small.result() == b"old\nnew\n", "a read has overtaken the recovery")
    server.await_targets()
    counts = re.findall(r"completed_clients: (\d+)/(\d+)", server.get("*.*.recovery_status"))
    expect(counts and all(done == due for done, due in counts), f"a recovery waited in vain: {counts}")


ANYTHING = (r"(?s)^(?!.*(LBUG|ASSERTION|BUG:|cut here))",)  # but a crash
ROWS = [
    Row("client killed", killed, ANYTHING),
    Row("evicted", partial(under_read, evict), ANYTHING),
    Row("daemon restarted", partial(under_read, restart_daemon), ANYTHING),
    Row("link dropped", partial(under_read, drop_link), ANYTHING),
    Row("OST lost", lost_ost, ANYTHING),
    Row("server restarted", partial(server_crashes, False), ANYTHING),
    Row("server failed over", partial(server_crashes, True), ANYTHING),
]
