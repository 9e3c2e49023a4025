"""What a handle makes, without the ways to wait for it."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
from dataclasses import dataclass, field
from typing import Generic, TypeVar, Union

from . import _library as c
from ._connection import Connection

Data = Union[bytes, bytearray, memoryview, mmap.mmap]
T = TypeVar("T")
Self = TypeVar("Self", bound="Closing")


def as_bytes(data: Data) -> bytes:
    return data if isinstance(data, bytes) else memoryview(data).tobytes()


class Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Region(mmap.mmap):
    """Memory that the device reads and writes. memoryview() and NumPy use it with no copy."""

    _connection: Connection
    _pointer: ctypes.c_void_p

    @classmethod
    def _create(cls, connection: Connection, size: int, flags: int) -> Region:
        memfd = c.memfd_create(b"efalnet-region")
        try:
            os.ftruncate(memfd, size)
            region = cls(memfd, size)
            address = ctypes.addressof(ctypes.c_char.from_buffer(region))
            region._pointer = connection.make("region_import", memfd, address, size, flags)
        finally:
            os.close(memfd)
        region._connection = connection
        return region

    def close(self) -> None:
        """Fails while a transfer or an entry uses it. A memoryview keeps only the mapping."""
        self._connection.release("region_destroy", self._pointer)
        with contextlib.suppress(BufferError):
            super().close()

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True)
class Message:
    """A PUT that an inbox has received. `initiator` is the NID to answer."""

    data: bytes
    initiator: str
    match_bits: int
    header_data: int


@dataclass(frozen=True)
class Request:
    """A call that awaits its reply. `deadline` is on the clock of time.monotonic()."""

    data: bytes
    caller: str
    deadline: float
    _connection: Connection = field(repr=False)
    _address: c.ReplyAddress = field(repr=False)

    def reply(self, data: Data = b"") -> None:
        payload = as_bytes(data)
        self._connection.call("reply", ctypes.byref(self._address), 0, payload, len(payload))

    def fail(self, errno: int) -> None:
        """Makes the call raise OSError with that positive errno."""
        if not 0 < errno < 4096:
            raise ValueError(f"{errno} is not an errno")
        self._connection.call("reply", ctypes.byref(self._address), -errno, None, 0)


class Source(Closing, Generic[T]):
    """An object of the library's at which things arrive."""

    _closer = "inbox_close"

    def __init__(self, connection: Connection, pointer: ctypes.c_void_p) -> None:
        self._connection = connection
        self._pointer = pointer

    def _take(self, timeout_ms: int) -> T:
        raise NotImplementedError

    def close(self) -> None:
        self._connection.release(self._closer, self._pointer)


class _Receiver(Source[T]):
    def __init__(self, connection: Connection, pointer: ctypes.c_void_p) -> None:
        super().__init__(connection, pointer)
        self._buffer = ctypes.create_string_buffer(c.MTU)

    def _read(self, name: str, details: ctypes.Structure, timeout_ms: int) -> bytes:
        length = self._connection.run(
            name, self._pointer, self._buffer, c.MTU, ctypes.byref(details), timeout_ms
        )
        return ctypes.string_at(self._buffer, length)


class InboxBase(_Receiver[Message]):
    def _take(self, timeout_ms: int) -> Message:
        event = c.Event()
        data = self._read("receive", event, timeout_ms)
        return Message(data, c.format_nid(event.initiator), event.match_bits, event.header_data)


class ServiceBase(_Receiver[Request]):
    def _take(self, timeout_ms: int) -> Request:
        address = c.ReplyAddress()
        data = self._read("serve", address, timeout_ms)
        caller = c.format_nid(address.caller)
        return Request(data, caller, address.deadline / 1e9, self._connection, address)


class OfferBase(Source[int]):
    _closer = "offer_close"

    def _take(self, timeout_ms: int) -> int:
        return self._connection.run("offer_wait", self._pointer, timeout_ms)
