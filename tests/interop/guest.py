"""Kernel nodes in qemu, each set on a bridge in a network namespace of its own."""

import os
import re
import select
import shlex
import signal
import subprocess
import time

from common import call, expect, stop
from image import RDMA_DRIVERS

# Both ranges are reserved for benchmarks. The host is number 254.
HOST = 254


def ipv4(number):
    return f"198.18.0.{number}"


def ipv6(number):
    return f"2001:2::{number}"


class Network:
    """`cleanup` is the ExitStack that will remove it."""

    def __init__(self, name, cleanup):
        self._name = f"efalnet-interop-{os.getpid()}-{name}"
        self.prefix = ["ip", "netns", "exec", self._name]
        call("ip", "netns", "add", self._name)
        cleanup.callback(call, "ip", "netns", "delete", self._name)
        self._taps = set()
        self._ip("link set lo up")
        self._ip("link add bridge0 up type bridge")
        self._ip(f"address add {ipv4(HOST)}/24 dev bridge0")
        self._ip(f"address add {ipv6(HOST)}/64 dev bridge0 nodad")

    def _ip(self, line):
        call("ip", "-n", self._name, *line.split())

    def add_address(self, number):
        self._ip(f"address add {ipv4(number)}/24 dev bridge0")

    def add_tap(self, number):
        tap = f"tap{number}"
        if tap not in self._taps:
            self._ip(f"tuntap add {tap} mode tap")
            self._ip(f"link set {tap} master bridge0 up")
            self._taps.add(tap)
        return tap

    def set_host_link(self, is_up):
        """Without it, the guests still reach each other."""
        self._ip(f"route {'delete' if is_up else 'add'} blackhole {ipv4(0)}/25")


class Guest:
    patience = 180  # seconds that a command may stay silent

    def __init__(self, image, network, number, folder, cleanup, disk=None):
        self._folder = folder
        self._log = folder / f"guest{number}.log"
        self._process_count = 0
        self._qemu = subprocess.Popen(
            [
                *network.prefix, "qemu-system-x86_64", "-accel", "tcg", "-m", "2560",
                "-nodefaults", "-display", "none", "-no-reboot",
                "-kernel", image.kernel, "-initrd", image.initrd,
                "-append", "console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests",
                "-serial", f"file:{self._log}", "-serial", "stdio",
                "-netdev", f"tap,id=net,ifname={network.add_tap(number)},script=no,downscript=no",
                "-device", f"virtio-net-pci,netdev=net,mac=52:54:00:00:00:{number:02x},romfile=",
                "-virtfs", f"local,path={folder},mount_tag=folder,security_model=none",
                *(["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"] if disk else []),
            ],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0,
        )
        cleanup.callback(stop, self._qemu)
        self._answer()

    def halt(self):
        stop(self._qemu)

    def shell(self, line):
        self._qemu.stdin.write(line.encode() + b"\n")
        return self._answer()

    def run(self, *lines):
        status, output = self.shell(" && ".join(lines))
        expect(status == 0, f"cannot set up the guest: {output.strip()}")
        return output

    def bring_up(self, address, driver=None):
        """`driver` puts a software RDMA device on eth0."""
        self.run(
            "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad",
            "ip link set lo up",
            "ip link set eth0 up",
            f"ip address add {address} dev eth0",
            "until grep -q up /sys/class/net/eth0/operstate; do sleep 0.1; done",
        )
        if driver:
            self.run(
                f"modprobe -a crc32_generic crc32c_generic rdma_ucm {RDMA_DRIVERS[driver]}",
                f"rdma link add {driver}0 type {driver} netdev eth0",
            )

    def share_folder(self):
        """The guest then has the host's folder at the same path."""
        folder = shlex.quote(str(self._folder))
        self.run("modprobe -a 9pnet_virtio 9p", f"mkdir -p {folder}",
                 f"{{ grep -q ^folder /proc/mounts || mount -t 9p -o trans=virtio,msize=262144 folder {folder}; }}")

    def spawn(self, line):
        self._process_count += 1
        return GuestProcess(self, line, self._folder / f"status{self._process_count}")

    def _answer(self):
        said = b""
        while not (end := re.search(rb"@@status (\d+)\n$", said)):
            is_readable = select.select([self._qemu.stdout], [], [], self.patience)[0]
            more = self._qemu.stdout.read(65536) if is_readable else b""
            if not more:
                stop(self._qemu)
            expect(more, f"the guest has hung or gone; see {self._log}")
            said += more
        return int(end[1]), said[: end.start()].decode(errors="replace")


class GuestProcess:
    """A program in a guest's background, with Popen's methods. It needs the shared folder."""

    def __init__(self, guest, line, status_file):
        self._guest, self._line, self._status_file = guest, line, status_file
        status_file.write_text("")
        self.pid = int(guest.run(
            f"rm -f /tmp/pid; ({line} & echo $! >/tmp/pid; wait $!;"
            f" echo $? >>{shlex.quote(str(status_file))}) >/dev/null 2>&1 &"
            " until [ -s /tmp/pid ]; do usleep 1000; done; cat /tmp/pid"
        ))

    def poll(self):
        status = self._status_file.read_text()
        return int(status) if status else None

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self._line, timeout)
            time.sleep(0.02)
        return status

    def _send(self, number):
        if self.poll() is None:
            self._guest.shell(f"kill -{number:d} {self.pid}")

    def terminate(self):
        self._send(signal.SIGTERM)

    def kill(self):
        self._send(signal.SIGKILL)
