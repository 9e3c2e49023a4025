"""The declarations of efalnet.h, and conversions to and from its types."""

from __future__ import annotations

import ctypes
import math
import os
from ctypes import c_char_p, c_int, c_int32, c_int64, c_size_t, c_ssize_t, c_void_p
from ctypes import c_uint16, c_uint32, c_uint64

MTU = 1 << 20
NO_TIMEOUT = (1 << 32) - 1
WHOLE = (1 << 64) - 1
RECONNECT = 0x1
ACK, TRUNCATE, LARGE = 0x1, 0x10, 0x10000
ALLOW_PUT, ALLOW_GET = 0x1, 0x2
SOURCE, SINK, PRIVATE_SOURCE = 0x1, 0x2, 0x4
FINAL = 0x1
MFD_CLOEXEC, MFD_ALLOW_SEALING = 0x1, 0x2

Nid = ctypes.c_uint8 * 20
Progress = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint64)


class Transfer(ctypes.Structure):
    ids: list[int]  # not the library's: what queueing it has returned

    _fields_ = [
        ("user_data", c_uint64), ("region", c_void_p), ("offset", c_uint64), ("length", c_uint64),
        ("target", Nid), ("portal", c_uint32), ("match_bits", c_uint64), ("header_data", c_uint64),
        ("remote_offset", c_uint32), ("flags", c_uint32), ("timeout_ms", c_uint32),
        ("pid", c_uint32), ("source", Nid), ("reserved", c_uint32 * 5), ("large_offset", c_uint64),
    ]


class Entry(ctypes.Structure):
    _fields_ = [
        ("user_data", c_uint64), ("region", c_void_p), ("offset", c_uint64), ("length", c_uint64),
        ("peer", Nid), ("portal", c_uint32), ("match_bits", c_uint64), ("ignore_bits", c_uint64),
        ("threshold", c_uint32), ("flags", c_uint32), ("max_size", c_uint32), ("pid", c_uint32),
        ("reserved", c_uint32 * 12),
    ]


class Event(ctypes.Structure):
    _fields_ = [
        ("user_data", c_uint64), ("id", c_int64), ("data", c_void_p), ("type", c_uint16),
        ("flags", c_uint16), ("status", c_int32), ("match_bits", c_uint64),
        ("header_data", c_uint64), ("portal", c_uint32), ("offset", c_uint32), ("length", c_uint32),
        ("requested_length", c_uint32), ("initiator", Nid), ("source", Nid), ("sender", Nid),
        ("target", Nid), ("pid", c_uint32), ("reserved", c_uint32 * 7), ("large_offset", c_uint64),
        ("large_length", c_uint64),
    ]


class ReplyAddress(ctypes.Structure):
    """struct efalnet_request"""

    _fields_ = [
        ("caller", Nid), ("reserved", c_uint32 * 3), ("reply_bits", c_uint64),
        ("deadline", c_uint64),
    ]


library = ctypes.CDLL("libefalnet.so.1")
libc = ctypes.CDLL(None, use_errno=True)
free = libc.free
free.argtypes, free.restype = [c_void_p], None


def _declare(name: str, result: type | None, *arguments: type) -> None:
    function = getattr(library, f"efalnet_{name}")
    function.restype, function.argtypes = result, arguments


_P = c_void_p
_declare("close", None, _P)
_declare("connect", c_int, c_char_p, c_uint32, _P)
_declare("control", c_int, _P, c_char_p, _P)
_declare("error", c_char_p)
_declare("fd", c_int, _P)
_declare("get_file", c_int64, _P, _P, c_int, Progress, _P)
_declare("inbox_close", None, _P)
_declare("inbox_open", c_int, _P, c_uint32, c_uint64, c_uint64, _P)
_declare("nid_format", c_char_p, _P, _P)
_declare("nid_parse", c_int, c_char_p, _P)
_declare("offer_close", None, _P)
_declare("offer_file", c_int, _P, c_uint32, c_uint64, c_int, _P)
_declare("offer_open", c_int, _P, c_uint32, c_uint64, _P, c_size_t, _P)
_declare("offer_wait", c_ssize_t, _P, c_int)
_declare("queue_attach", c_int64, _P, _P)
_declare("queue_call", c_int64, _P, _P, c_uint64, c_uint32)
_declare("queue_get", c_int64, _P, _P)
_declare("queue_put", c_int64, _P, _P)
_declare("queue_unlink", c_int, _P, c_int64)
_declare("receive", c_ssize_t, _P, _P, c_size_t, _P, c_int)
_declare("region_destroy", c_int, _P)
_declare("region_import", c_int, _P, c_int, _P, c_size_t, c_uint32, _P)
_declare("reply", c_int, _P, _P, c_int, _P, c_size_t)
_declare("serve", c_ssize_t, _P, _P, c_size_t, _P, c_int)
_declare("service_open", c_int, _P, c_uint32, c_uint32, _P)
_declare("status_text", c_char_p, c_int)
_declare("submit", c_int, _P)
_declare("sync", c_int, _P)
_declare("wait", c_int, _P, _P, ctypes.c_uint, c_int)


def last_error() -> str:
    return str(library.efalnet_error(), errors="replace")


def unsigned(value: int, bits: int, name: str) -> int:
    """ctypes would drop the high bits without a word."""
    if not 0 <= value < 1 << bits:
        raise ValueError(f"{name} must be from 0 to 2**{bits} - 1, not {value}")
    return value


def milliseconds(seconds: float) -> int:
    return math.ceil(min(max(seconds * 1000, 0), (1 << 31) - 1))


def parse_nid(text: str) -> ctypes.Array[ctypes.c_uint8]:
    nid = Nid()
    if library.efalnet_nid_parse(text.replace("\0", "?").encode(), nid) < 0:
        raise ValueError(last_error())
    return nid


def format_nid(nid: ctypes.Array[ctypes.c_uint8]) -> str:
    text = ctypes.create_string_buffer(64)
    library.efalnet_nid_format(nid, text)
    return text.value.decode()


def transfer(nid: str, portal: int, match_bits: int, timeout: float | None) -> Transfer:
    return Transfer(
        ids=[],
        target=parse_nid(nid),
        portal=unsigned(portal, 32, "a portal"),
        match_bits=unsigned(match_bits, 64, "match bits"),
        timeout_ms=NO_TIMEOUT if timeout is None else max(milliseconds(timeout), 1),
    )


def memfd_create(name: bytes) -> int:
    """A Python that was built for old systems, such as conda's, has no os.memfd_create()."""
    memfd: int = libc.memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)
    if memfd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memfd
