"""The other side: a kernel's LNet, reached through a root shell."""

import re
import shlex
import subprocess
import uuid
from collections import namedtuple

from common import Skip, expect, net_of

POKE = "/sys/module/poke/parameters/command"
Event = namedtuple("Event", "status length sender")
# `events` is keyed by kind, and `checksum` covers the buffer and its guard.
Report = namedtuple("Report", "events checksum")

# A warning or worse, or a network error: LNet logs those as information, but with their source.
COMPLAINT = re.compile(r"^<[0-4]>|\(\S+\.c:\d+:\w+\(\)\)")

# Signs of a busy host, and of a software RDMA device on virtio, which reports no speed.
NOISE = re.compile(r"<\d>\[.*?\] (hrtimer: interrupt took|clocksource:|tsc:|TSC found unstable"
                   r"|eth0 speed is unknown)")
# A warning with its stack counts as one entry.
ENTRY = re.compile(r"^[^\n]*\[ cut here \].*?\[ end trace [^\n]*|^[^\n]+", re.MULTILINE | re.DOTALL)


def nids_in(yaml):
    return list(dict.fromkeys(re.findall(r"nid: +(\S+@(?!lo\b)\w+)", yaml)))


def remote_shell(prefix):
    """Like ssh, the prefix takes a whole command line as its last argument."""

    def shell(line):
        done = subprocess.run(
            [*shlex.split(prefix), line],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=180,
        )
        return done.returncode, done.stdout

    return shell


class Kernel:
    """`shell` turns a command line into its status and output; `restart` is such a line."""

    def __init__(self, shell, restart=None):
        self.attempt = shell
        self.restart_command = restart
        self._mark = self._new_mark()
        self.run(f"echo '<7>{self._mark}' >/dev/kmsg")

    def run(self, line):
        status, output = self.attempt(line)
        expect(status == 0, f"on the kernel, {line}: {output.strip()}")
        return output

    def require(self, module):
        if self.attempt(f"test -d /sys/module/{module}")[0] != 0:
            raise Skip(f"the module {module} is not loaded")

    def restart(self):
        if not self.restart_command:
            raise Skip("no --restart command was given")
        self.run(self.restart_command)

    def nids(self):
        return nids_in(self.run("lnetctl net show"))

    def nid(self, net):
        return next(nid for nid in self.nids() if net_of(nid) == net)

    def statistics(self):
        counters = re.findall(r"(\w+): (\d+)", self.run("lnetctl stats show"))
        return {name: int(value) for name, value in counters}

    def poke(self, *words):
        """See modules/poke.c."""
        self.run(f"echo {shlex.quote(' '.join(map(str, words)))} >{POKE}")

    def finish(self, seconds=20):
        *lines, checksum = self.run(
            f"echo finish {int(seconds * 1000)} >{POKE} && cat {POKE}"
        ).splitlines()
        events = {}
        for kind, status, length, sender in map(str.split, lines):
            events[kind] = Event(int(status), int(length), sender)
        return Report(events, int(checksum))

    @staticmethod
    def _new_mark():
        return f"efalnetd-interop-{uuid.uuid4().hex}"

    def complaints(self):
        """What the log has gained since the last call. Marks spare us clearing a user's log."""
        old, self._mark = self._mark, self._new_mark()
        log = self.run(
            f"echo '<7>{self._mark}' >/dev/kmsg && dmesg -r | sed -n '/{old}/,/{self._mark}/p'"
        )
        expect(log, "the kernel's log has overflowed")
        entries = filter(COMPLAINT.search, ENTRY.findall(log))
        return [entry for entry in entries if not NOISE.match(entry)]
