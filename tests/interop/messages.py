"""One message between the two nodes, with its length, path and every byte checked."""

import functools
import itertools
import struct
import zlib

from common import expect

MTU = 1 << 20
PORTAL = 40  # these two are as in modules/poke.c
GUARD_SIZE = 64
PATIENCE = 20
SEED_LIMIT = 1 << 16

# Each message has its own bits and contents, so that a late one cannot pass for another.
numbers = itertools.count(step=2)


def new_number():
    return next(numbers) % SEED_LIMIT


@functools.cache
def all_words():
    count = SEED_LIMIT + (MTU + GUARD_SIZE) // 4
    return struct.pack(f"<{count}I", *(i * 2654435761 & 0xFFFFFFFF for i in range(count)))


def pattern(size, seed):
    """What poke fills its buffer with."""
    return all_words()[4 * seed : 4 * seed + size]


def address(bits):
    return "--portal", PORTAL, "--match", bits


def expect_buffer(report, size, seed, arrived=b""):
    wanted = arrived + pattern(size + GUARD_SIZE, seed)[len(arrived) :]
    expect(report.checksum == zlib.crc32(wanted), "the kernel's buffer has the wrong contents")


def expect_event(pair, report, kind, length):
    """Return the NID that the event's message came from."""
    event = report.events.get(kind)
    expect(
        event and event.status == 0 and event.length == length,
        f"the kernel wanted {kind} of {length} bytes, and had {report.events}",
    )
    expect(event.sender in pair.last_hops, f"{kind} came from {event.sender}, not {pair.last_hops}")
    return event.sender


def ask_kernel(pair, verb, size, bits, *arguments, data=b"", patience=PATIENCE):
    """Offer `size` bytes under `bits`, and run efalnetctl. Return its outcome and poke's."""
    pair.kernel.poke("offer", size, bits, bits)
    done = pair.daemon.attempt(verb, pair.theirs, "--timeout", patience, *arguments, data=data)
    return done, pair.kernel.finish(patience if done.returncode == 0 else 0)


def daemon_put(pair, size, room=None, patience=PATIENCE):
    room, bits = room or size, new_number()
    data = pattern(size, new_number())
    done, report = ask_kernel(
        pair, "put", room, bits, *address(bits), "--ack", "-", data=data, patience=patience
    )
    said = done.stderr.decode().strip()
    expect(done.returncode == 0, said)
    expect(f"only {room} of" in said if room < size else not said, f"the ACK was wrong: {said}")
    expect_buffer(report, room, bits, data[:room])
    return expect_event(pair, report, "PUT", room)


def daemon_get(pair, size, room=None):
    room, bits = room or size, new_number()
    done, report = ask_kernel(pair, "get", room, bits, *address(bits), "--length", size)
    expect(done.returncode == 0, done.stderr.decode().strip())
    expect(done.stdout == pattern(room, bits), f"{len(done.stdout)} bytes came, not those offered")
    return expect_event(pair, report, "GET", room)


def start_from_kernel(pair, verb, size, bits, offset=0):
    # A refusal costs a path its health, so only a named source keeps a kernel on that path.
    source = "any" if pair.spreads else pair.theirs
    pair.kernel.poke(verb, size, bits, bits, offset, pair.ours, source)


def listener(pair, bits):
    return pair.daemon.client("listen", *address(bits), "--count", 1, ready="listening")


def server(pair, bits, data):
    return pair.daemon.client("serve", *address(bits), pair.daemon.file(data), ready="serving")


def kernel_put(pair, size, room=None, patience=PATIENCE):
    # A listener's buffer is an MTU long, so it takes an offset to leave less room.
    offset = MTU - room if room else 0
    room, bits = room or size, new_number()
    with listener(pair, bits) as client:
        start_from_kernel(pair, "put", size, bits, offset)
        sender = expect_event(pair, pair.kernel.finish(patience), "ACK", room)
        expect(client.wait(PATIENCE) == 0, "efalnetctl listen failed")
    arrived = client.output.read_bytes()
    expect(arrived == pattern(room, bits), f"{len(arrived)} bytes came, not those sent")
    return sender


def kernel_get(pair, size, room=None):
    room, bits = room or size, new_number()
    data = pattern(room, new_number())
    with server(pair, bits, data):
        start_from_kernel(pair, "get", size, bits)
        report = pair.kernel.finish()
    sender = expect_event(pair, report, "REPLY", room)
    expect_buffer(report, size, bits, data)
    return sender
