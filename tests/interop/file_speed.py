"""The row of speed and memory. One guest runs the kernel's client and efalnetfs in turn."""

import json
import time
from collections import defaultdict
from statistics import median

from common import expect, wait_for
from daemon import GUEST_BUILD, GuestDaemon
from file_rows import scratch
from file_server import TOOL
from file_site import MODULES, SOURCE
from rows import Row

LARGE_MIB, SMALL_FILES, MEMORY_GOAL_MIB = 64, 2000, 256
# Each has its command, and the goals of efalnetfs's own command and of its mount.
JOBS = {
    "large file": ("cp {}/big/file /tmp/copy", 1, 0.7),
    "small files": ("cp -r {}/small /tmp/copy", 0.5, 0.5),
    "ls -l": ("ls -l {}/small >/tmp/copy", 0.5, 0.5),
}
CLIENTS = ("kernel", "command", "mount")
EFALNETFS = f"{GUEST_BUILD / TOOL} --socket /tmp/efalnetd.sock"
# What a job has made. The two forms of `ls -l` have only their sizes and names in common.
DIGEST = {
    "large file": "md5sum </tmp/copy",
    "small files": "cat /tmp/copy/* | md5sum",
    "ls -l": "awk '/^-/ {print $5, $NF}' /tmp/copy | md5sum",
}


def make_big(site):
    site.make_once("big", "lfs setstripe -c 2 file",
                   f"dd if=/dev/urandom of=file bs=1M count={LARGE_MIB} status=none && md5sum file >digest")


class Race:
    def __init__(self, site):
        self._site, self._run = site, site.client.run
        self.seconds, self.digests, self.peak_kib = defaultdict(list), defaultdict(set), defaultdict(int)
        config = site.folder / "guest.yaml"
        config.write_text(json.dumps({"net": [{"net type": "tcp", "local NI(s)": [{"interfaces": {"0": "eth0"}}]}]}))
        self._daemon = GuestDaemon(site.guest, config, site.folder)

    def _time(self, job, client, line):
        began = time.monotonic()
        self._run(line)
        self.seconds[job, client].append(time.monotonic() - began)
        self.digests[job].add(self._run(f"{DIGEST[job]} && rm -r /tmp/copy"))

    def _note_peak(self, name, line):
        self.peak_kib[name] = max(self.peak_kib[name], int(self._run(line)))

    def _note_process(self, name):
        self._note_peak(name, f"awk '/VmHWM/ {{print $2}}' /proc/$(pidof {name})/status")

    def kernel_turn(self):
        for job, (command, *_) in JOBS.items():
            self._run("umount /mnt")
            self._site.mount_kernel()
            self._time(job, "kernel", "/usr/bin/" + command.format("/mnt"))

    def _mount_job(self, job, command):
        mount = self._site.guest.spawn(f"{EFALNETFS} mount {SOURCE} /mnt")
        try:
            wait_for("the mount", lambda: not self._site.client.attempt("test -e /mnt/big")[0], 60, 0.3)
            self._time(job, "mount", "/usr/bin/" + command.format("/mnt"))
            self._note_process("efalnetfs")
        finally:
            mount.terminate()
            mount.wait()

    def our_turn(self):
        self._run(f"umount /mnt && rmmod {MODULES} poke lnet_selftest && lnetctl lnet unconfigure")
        try:
            self._daemon.start(forget=True)
            for job, (command, *_) in JOBS.items():
                self._time(job, "command", f"/usr/bin/time -f %M -o /tmp/peak {EFALNETFS} {command.format(SOURCE)}")
                self._note_peak("efalnetfs", "cat /tmp/peak")
                self._mount_job(job, command)
            self._note_process("efalnetd")
        finally:
            self._daemon.stop()
            self._site.client.restart()
            self._site.mount_kernel()


def judged(text, is_met):
    return f"{text}: {'met' if is_met else 'SHORT'}"


def report(race):
    yield "(median seconds and their spread; speed over the kernel's)"
    for job, (_, *goals) in JOBS.items():
        for client, goal in zip(CLIENTS, (None, *goals)):
            each = race.seconds[job, client]
            line = f"{job:12} {client:8} {median(each):6.2f} ({min(each):.2f} to {max(each):.2f})"
            ratio = median(race.seconds[job, "kernel"]) / median(each)
            yield judged(f"{line}  {ratio:.2f} of {goal}", ratio >= goal) if goal else line
    peaks = ", ".join(f"{name} {kib / 1024:.0f}" for name, kib in race.peak_kib.items())
    yield judged(f"peak resident MiB: {peaks}; under {MEMORY_GOAL_MIB} together",
                 sum(race.peak_kib.values()) < MEMORY_GOAL_MIB * 1024)


def speed(site):
    """A missed goal is reported, and does not fail the row."""
    make_big(site)
    site.make_once("small", f"for i in $(seq {SMALL_FILES}); do printf %4096d $i >$i; done")
    # The server's cache is then warm for both.
    with scratch(site) as folder:
        for name in ("big", "small"):
            site.run("tcp", "cp", "-r", f"{SOURCE}/{name}", folder / name)
    race = Race(site)
    for _ in range(site.arguments.rounds):
        race.kernel_turn()
        race.our_turn()
    for job, digests in race.digests.items():
        expect(len(digests) == 1, f"the clients' results differ: {job}")
    return "\n    ".join(report(race))


ROWS = [Row("speed", speed)]
