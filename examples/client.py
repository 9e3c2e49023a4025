#!/usr/bin/env python3
"""An efalnetd client on the bare socket protocol of docs/reference/protocol.md.

    client.py put NID PORTAL BITS          sends standard input, and waits for the ACK
    client.py get NID PORTAL BITS LENGTH   writes the reply to standard output
    client.py receive PORTAL BITS          writes one PUT to standard output

It runs one operation at a time, and so keeps no table of slots.
"""

import argparse
import fcntl
import ipaddress
import mmap
import os
import re
import socket
import struct
import sys
from typing import NamedTuple, Sequence

MTU = 1 << 20
PACKET_MAX = 32768
TIMEOUT_MS = 10000

PUT, GET, ATTACH, SYNC = 0x100, 0x101, 0x102, 0x104
HELLO, REGION_ADD = 0x200, 0x201
RESULT, GOODBYE = 0x300, 0x302
EVENT_PUT, EVENT_SYNC = 2, 7

ACK, ALLOW_PUT, AUTO_UNLINK, TRUNCATE = 0x1, 0x1, 0x8, 0x10
SINK, PRIVATE_SOURCE = 0x2, 0x4

REQUEST = struct.Struct("=HHIQ")
NOTICE = struct.Struct("=HHi")
COMMAND = struct.Struct("=HHIIIQQII20s20sQIIQII16x")
EVENT = struct.Struct("=HHIiH2xQQIIII20s20s20s20s")

NET_TYPES = {"tcp": 2, "lo": 9, "efa": 18}


class Event(NamedTuple):
    type: int
    flags: int
    slot: int
    status: int
    portal: int
    match_bits: int
    header_data: int
    offset: int
    length: int
    requested_length: int
    pid: int
    initiator: bytes
    source: bytes
    sender: bytes
    target: bytes


def parse_nid(text: str) -> bytes:
    """Turns a NID such as 10.0.0.1@tcp1 into its 20 bytes."""
    match = re.fullmatch(r"(.+)@(tcp|lo|efa)([0-9]*)", text)
    if not match or int(match[3] or 0) > 0xFFFF:
        raise ValueError(f"'{text}' is not a NID; copy one from 'efalnetctl net show'")
    address = bytes(4) if match[2] == "lo" else ipaddress.ip_address(match[1]).packed
    net_type, net_number = NET_TYPES[match[2]], int(match[3] or 0)
    return struct.pack(">BBH16s", len(address) - 4, net_type, net_number, address)


def command(kind: int, flags: int = 0, *, slot: int = 0, region: int = 0, length: int = 0,
            portal: int = 0, bits: int = 0, nid: bytes = b"", timeout_ms: int = 0,
            threshold: int = 0) -> bytes:
    if not 0 <= length <= MTU:
        raise ValueError("an LNet message holds at most 1 MiB; send it in pieces")
    return COMMAND.pack(kind, flags, slot, region, length, 0, bits, portal, 0, nid, b"", 0, 0,
                        timeout_ms, 0, threshold, 0)


class Client:
    def __init__(self) -> None:
        path = os.environ.get("EFALNET_SOCKET") or "/run/efalnetd/efalnetd.sock"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.events: list[Event] = []
        try:
            self.socket.connect(path)
        except OSError as error:
            raise OSError(f"cannot reach efalnetd at {path}: {error.strerror}; start it") from None
        self.request(HELLO, number=1)
        self.outgoing = self.add_region(0, PRIVATE_SOURCE)
        self.incoming = self.add_region(1, SINK)

    def read_packet(self) -> bytes:
        """The next RESULT or packet of events. Other notices are passed over."""
        while packet := self.socket.recv(PACKET_MAX):
            kind = NOTICE.unpack_from(packet)[0]
            if kind == GOODBYE:
                raise OSError(f"efalnetd closed the connection: {packet[NOTICE.size:].decode()}")
            if kind <= RESULT:
                return packet
        raise OSError("efalnetd has stopped; start it and connect again")

    def request(self, kind: int, flags: int = 0, number: int = 0, size: int = 0,
                fds: Sequence[int] = ()) -> None:
        """Is for use while nothing is in flight, when the next packet must be the RESULT."""
        socket.send_fds(self.socket, [REQUEST.pack(kind, flags, number, size)], fds)
        result = self.read_packet()
        status = NOTICE.unpack_from(result)[2]
        if status < 0:
            raise OSError(-status, result[NOTICE.size:].decode())

    def add_region(self, number: int, flags: int) -> mmap.mmap:
        fd = os.memfd_create("efalnet-region", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        try:
            os.ftruncate(fd, MTU)
            fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            self.request(REGION_ADD, flags, number, MTU, [fd])
            return mmap.mmap(fd, MTU)
        finally:
            os.close(fd)

    def next_event(self) -> Event:
        if not self.events:
            self.events = [Event(*fields) for fields in EVENT.iter_unpack(self.read_packet())]
        event = self.events.pop(0)
        if event.status < 0:
            raise OSError(-event.status, os.strerror(-event.status))
        return event

    def put(self, nid: bytes, portal: int, bits: int, data: bytes) -> None:
        record = command(PUT, ACK, region=0, length=len(data), portal=portal, bits=bits, nid=nid,
                         timeout_ms=TIMEOUT_MS)
        self.outgoing[:len(data)] = data
        self.socket.send(record)
        self.next_event()

    def get(self, nid: bytes, portal: int, bits: int, length: int) -> bytes:
        self.socket.send(command(GET, TRUNCATE, region=1, length=length, portal=portal, bits=bits,
                                 nid=nid, timeout_ms=TIMEOUT_MS))
        return self.incoming[:self.next_event().length]

    def receive(self, portal: int, bits: int) -> bytes:
        self.socket.send(command(ATTACH, ALLOW_PUT | AUTO_UNLINK, region=1, length=MTU,
                                 portal=portal, bits=bits, threshold=1) + command(SYNC, slot=1))
        length = 0
        for _ in range(2):  # The PUT may come before the SYNC's event.
            event = self.next_event()
            if event.type == EVENT_SYNC:
                print("listening", file=sys.stderr, flush=True)
            elif event.type == EVENT_PUT:
                length = event.length
            else:
                raise OSError("efalnetd has stopped; start it and connect again")
        return self.incoming[:length]


def number(text: str) -> int:
    return int(text, 0)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Send or receive one LNet message.")
    actions = parser.add_subparsers(dest="action", required=True)
    for name in ("put", "get", "receive"):
        action = actions.add_parser(name)
        if name != "receive":
            action.add_argument("nid")
        action.add_argument("portal", type=number)
        action.add_argument("bits", type=number)
        if name == "get":
            action.add_argument("length", type=number)
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    try:
        client = Client()
        if given.action == "put":
            data = sys.stdin.buffer.read(MTU + 1)
            client.put(parse_nid(given.nid), given.portal, given.bits, data)
        elif given.action == "get":
            data = client.get(parse_nid(given.nid), given.portal, given.bits, given.length)
            sys.stdout.buffer.write(data)
        else:
            sys.stdout.buffer.write(client.receive(given.portal, given.bits))
    except (OSError, ValueError, struct.error) as error:
        sys.exit(f"client.py: {error}")


if __name__ == "__main__":
    main()
