"""Kernel nodes in qemu, each set on a bridge in a network namespace of its own."""

import os
import re
import select
import subprocess

from common import call, expect, stop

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
        self._ip(f"tuntap add {tap} mode tap")
        self._ip(f"link set {tap} master bridge0 up")
        return tap


class Guest:
    def __init__(self, image, network, number, folder, cleanup):
        self._log = folder / f"guest{number}.log"
        self._qemu = subprocess.Popen(
            [
                *network.prefix, "qemu-system-x86_64", "-accel", "tcg", "-m", "2560",
                "-nodefaults", "-display", "none", "-no-reboot",
                "-kernel", image.kernel, "-initrd", image.initrd,
                "-append", "console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests",
                "-serial", f"file:{self._log}", "-serial", "stdio",
                "-netdev", f"tap,id=net,ifname={network.add_tap(number)},script=no,downscript=no",
                "-device", f"virtio-net-pci,netdev=net,mac=52:54:00:00:00:{number:02x},romfile=",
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

    def _answer(self):
        said = b""
        while not (end := re.search(rb"@@status (\d+)\n$", said)):
            is_readable = select.select([self._qemu.stdout], [], [], 180)[0]
            more = self._qemu.stdout.read(65536) if is_readable else b""
            if not more:
                stop(self._qemu)
            expect(more, f"the guest has hung or gone; see {self._log}")
            said += more
        return int(end[1]), said[: end.start()].decode(errors="replace")
