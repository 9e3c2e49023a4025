"""The rows of speed and memory. One guest runs the kernel's client and efalnetfs in turn."""

import json
import sys
import time
from collections import defaultdict, namedtuple
from functools import partial
from statistics import median

from common import expect, wait_for
from daemon import GUEST_BUILD, GuestDaemon
from file_rows import scratch
from file_server import TOOL
from file_site import MODULES, SOURCE
from rows import Row

LARGE_MIB, SMALL_FILES, MEMORY_GOAL_MIB = 256, 2000, 256
MOUNTS = {"mount": "", "mount --cache 1": "--cache 1"}
EFALNETFS = f"{GUEST_BUILD / TOOL} --socket /tmp/efalnetd.sock"


def make_big(site, name="big", mib=64):
    site.make_once(name, "lfs setstripe -c 2 file",
                   f"dd if=/dev/urandom of=file bs=1M count={mib} status=none && md5sum file >digest")


def make_small(site, name="small"):
    site.make_once(name, f"seq {SMALL_FILES} | xargs -n 500 -P 4 dash -c 'for i; do printf %4096d $i >$i; done' -")


# `make` fills `folder` on the server, and `digest` sums up what `command` has made of it. The goals
# are those of efalnetfs's own command and of its mount.
Job = namedtuple("Job", "name folder make command digest command_goal mount_goal")
JOBS = [
    Job("large file", "bigger", partial(make_big, mib=LARGE_MIB), "cp {}/bigger/file /tmp/copy",
        "md5sum </tmp/copy", 1, 0.7),
    # The two forms of `ls -l` have only their sizes and names in common.
    Job("ls -l", "small", make_small, "ls -l {}/small >/tmp/copy",
        "awk '/^-/ {print $5, $NF}' /tmp/copy | md5sum", 0.5, 0.5),
    Job("small files", "small", make_small, "cp -r {}/small /tmp/copy", "cat /tmp/copy/* | md5sum", 0.5, 0.5),
]


class Race:
    def __init__(self, site, job):
        self._site, self._run, self._job, self._command = site, site.client.run, job, job.command
        self.seconds, self.digests, self.peak_kib = defaultdict(list), set(), defaultdict(int)
        config = site.folder / "guest.yaml"
        config.write_text(json.dumps({"net": [{"net type": "tcp", "local NI(s)": [{"interfaces": {"0": "eth0"}}]}]}))
        self._daemon = GuestDaemon(site.guest, config, site.folder)

    def _time(self, client, line):
        began = time.monotonic()
        self._run(line)
        self.seconds[client].append(time.monotonic() - began)
        print(f"{self._job.name}, {client}: {self.seconds[client][-1]:.2f} s", file=sys.stderr, flush=True)
        self.digests.add(self._run(f"{self._job.digest} && rm -r /tmp/copy"))

    def _note_peak(self, name, line):
        self.peak_kib[name] = max(self.peak_kib[name], int(self._run(line)))

    def _note_process(self, name):
        self._note_peak(name, f"awk '/VmHWM/ {{print $2}}' /proc/$(pidof {name})/status")

    def kernel_turn(self):
        self._run("umount /mnt")
        self._site.mount_kernel()
        self._time("kernel", "/usr/bin/" + self._command.format("/mnt"))

    def _mount_turn(self, client):
        mount = self._site.guest.spawn(f"{EFALNETFS} {MOUNTS[client]} mount {SOURCE} /mnt")
        try:
            wait_for("the mount", lambda: not self._site.client.attempt("grep -q efalnetfs /proc/mounts")[0], 60, 0.3)
            self._time(client, "/usr/bin/" + self._command.format("/mnt"))
            self._note_process("efalnetfs")
        finally:
            mount.terminate()
            mount.wait()

    def our_turn(self):
        self._run(f"umount /mnt && rmmod {MODULES} poke lnet_selftest && lnetctl lnet unconfigure")
        try:
            self._daemon.start(forget=True)
            self._time("command", f"/usr/bin/time -f %M -o /tmp/peak {EFALNETFS} {self._command.format(SOURCE)}")
            self._note_peak("efalnetfs", "cat /tmp/peak")
            for client in MOUNTS:
                self._mount_turn(client)
            self._note_process("efalnetd")
        finally:
            self._daemon.stop()
            self._site.client.restart()
            self._site.mount_kernel()


def judged(text, is_met):
    return f"{text}: {'met' if is_met else 'SHORT'}"


def report(race, command_goal, mount_goal):
    yield "(median seconds and their spread; speed over the kernel's)"
    for client, goal in ({"kernel": None, "command": command_goal} | dict.fromkeys(MOUNTS, mount_goal)).items():
        each = race.seconds[client]
        line = f"{client:15} {median(each):6.2f} ({min(each):.2f} to {max(each):.2f})"
        ratio = median(race.seconds["kernel"]) / median(each)
        yield judged(f"{line}  {ratio:.2f} of {goal}", ratio >= goal) if goal else line
    peaks = ", ".join(f"{name} {kib / 1024:.0f}" for name, kib in race.peak_kib.items())
    yield judged(f"peak resident MiB: {peaks}; under {MEMORY_GOAL_MIB} together",
                 sum(race.peak_kib.values()) < MEMORY_GOAL_MIB * 1024)


def speed(job, site):
    """A missed goal is reported, and does not fail the row."""
    job.make(site, job.folder)
    with scratch(site) as folder:  # the server's cache is then warm for both
        site.run("tcp", "cp", "-r", f"{SOURCE}/{job.folder}", folder / job.folder)
    race = Race(site, job)
    for _ in range(site.arguments.rounds):
        race.kernel_turn()
        race.our_turn()
    expect(len(race.digests) == 1, "the clients' results differ")
    return "\n    ".join(report(race, job.command_goal, job.mount_goal))


ROWS = [Row(f"speed, {job.name}", partial(speed, job)) for job in JOBS]
