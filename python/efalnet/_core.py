"""What the blocking and the asyncio handle share: queueing operations, and taking their events."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import weakref
from typing import Callable, Generic, TypeVar

from . import _library as c
from ._connection import Connection
from ._objects import Closing, Data, Region, as_bytes

T = TypeVar("T")

DEFAULT_TIMEOUT = 10.0
EVENT_BATCH = 64
SIGNAL_CHECK_MS = 200  # a signal that comes just before the library sleeps does not wake it


class Operation(Generic[T]):
    """A queued operation. `finish` makes its result from a final event that has succeeded."""

    def __init__(
        self, identity: int, what: str, finish: Callable[[c.Event], T], *, is_call: bool = False
    ) -> None:
        self.id = identity
        self.ended = False
        self.callbacks: list[Callable[[], None]] = []
        self._what = what
        self._is_call = is_call
        self._finish = finish
        self._error: OSError | None = None

    def end(self, event: c.Event) -> None:
        if event.status == 0:
            self._result = self._finish(event)
        else:
            cause = c.library.efalnet_status_text(event.status).decode()
            if self._is_call and event.header_data:
                cause = f"the server says: {os.strerror(-event.status)}"
            self._error = OSError(-event.status, f"{self._what} failed: {cause}")
        self.ended = True
        for callback in self.callbacks:
            callback()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result


class Attachment(Closing):
    """A region that peers may use, until this is closed."""

    def __init__(self, handle: HandleBase, operation: Operation[None]) -> None:
        self._handle = handle
        self._operation = operation

    def close(self) -> None:
        self._handle._abort(self._operation.id)


class HandleBase(Closing):
    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, reconnect: bool = False
    ) -> None:
        """With `reconnect`, the handle and its objects outlast a restart of the daemon."""
        self._connection = Connection(path, reconnect)
        self._operations: dict[int, Callable[[c.Event], None]] = {}
        self._regions: list[tuple[weakref.ref[Region], ctypes.c_void_p]] = []
        self._spare_regions: list[Region] = []
        self._events = (c.Event * EVENT_BATCH)()

    def close(self) -> None:
        self._connection.release("close", self._connection.net)
        self._operations.clear()
        self._spare_regions.clear()

    def region(self, size: int, *, shared: bool = False) -> Region:
        """Zeroed memory. `shared` saves a copy in the daemon, but lets its peers read all of it."""
        source = c.SOURCE if shared else c.PRIVATE_SOURCE
        self._release_dropped_regions()
        region = Region._create(self._connection, size, source | c.SINK)
        self._regions.append((weakref.ref(region), region._pointer))
        return region

    def _release_dropped_regions(self) -> None:
        """A finalizer cannot do this, since it may run on any thread, or during a call."""
        for region, pointer in self._regions:
            try:
                if region() is None:
                    self._connection.release("region_destroy", pointer)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
        self._regions = [(region, pointer) for region, pointer in self._regions if pointer]

    def attach(
        self, portal: int, match_bits: int, region: Region, *, writable: bool = False
    ) -> Attachment:
        """Lets peers GET from the region, and if it is `writable` also PUT to it."""
        entry = c.Entry(
            region=self._pointer_of(region),
            length=len(region),
            portal=c.unsigned(portal, 32, "a portal"),
            match_bits=c.unsigned(match_bits, 64, "match bits"),
            flags=c.LARGE | c.TRUNCATE | c.ALLOW_GET | c.ALLOW_PUT * writable,
        )
        identity = self._connection.call("queue_attach", ctypes.byref(entry))
        operation = self._track(Operation(identity, f"attaching to portal {portal}", lambda _: None))
        self._connection.call("sync")
        self._drain()
        if operation.ended:
            operation.result()
        return Attachment(self, operation)

    def _pointer_of(self, region: Region) -> ctypes.c_void_p:
        if region._connection is not self._connection or not region._pointer:
            raise ValueError("the region is closed, or is another handle's")
        return region._pointer

    def _open_inbox(self, portal: int, match_bits: int, ignore_bits: int) -> ctypes.c_void_p:
        return self._connection.make(
            "inbox_open",
            c.unsigned(portal, 32, "a portal"),
            c.unsigned(match_bits, 64, "match bits"),
            c.unsigned(ignore_bits, 64, "ignore bits"),
        )

    def _open_service(self, portal: int, service: int) -> ctypes.c_void_p:
        return self._connection.make(
            "service_open", c.unsigned(portal, 32, "a portal"), c.unsigned(service, 32, "a service")
        )

    def _open_offer(
        self, portal: int, match_bits: int, data: Data | os.PathLike[str]
    ) -> ctypes.c_void_p:
        address = c.unsigned(portal, 32, "a portal"), c.unsigned(match_bits, 64, "match bits")
        if isinstance(data, os.PathLike):
            with open(data, "rb") as file:
                return self._connection.make("offer_file", *address, file.fileno())
        payload = as_bytes(data)
        return self._connection.make("offer_open", *address, payload, len(payload))

    def _track(self, operation: Operation[T]) -> Operation[T]:
        self._operations[operation.id] = operation.end
        return operation

    def _dispatch(self, timeout_ms: int) -> int:
        count = self._connection.call("wait", self._events, EVENT_BATCH, timeout_ms)
        for event in self._events[:count]:
            if event.flags & c.FINAL and event.id in self._operations:
                self._operations.pop(event.id)(event)
        return count

    def _drain(self) -> None:
        while self._dispatch(0):
            pass

    def _wait(self) -> None:
        with contextlib.suppress(InterruptedError):  # a signal's handler has not raised
            self._dispatch(SIGNAL_CHECK_MS)

    def _cancel(self, identity: int) -> bool:
        """Returns whether the operation may still use its region.

        Only the library knows that, because a KeyboardInterrupt can lose the events of a wait.
        """
        if not self._connection.net:
            return False
        try:
            self._connection.call("queue_unlink", identity)
            self._connection.call("submit")
        except OSError as error:  # after any other failure, its final event follows all the same
            return error.errno != errno.ENOENT
        return True

    def _abort(self, identity: int) -> None:
        while self._cancel(identity):
            self._wait()
        self._operations.pop(identity, None)

    def _queue(
        self, kind: str, transfer: c.Transfer, finish: Callable[[c.Event], T], *arguments: int
    ) -> Operation[T]:
        identity = self._connection.run(
            f"queue_{kind}", self._connection.net, ctypes.byref(transfer), *arguments,
            results=transfer.ids,
        )
        what = {"put": "PUT to", "get": "GET from", "call": "the call to"}[kind]
        where = f"{c.format_nid(transfer.target)} (portal {transfer.portal})"
        return self._track(Operation(identity, f"{what} {where}", finish, is_call=kind == "call"))

    def _queue_copy(
        self,
        kind: str,
        transfer: c.Transfer,
        data: Data,
        finish: Callable[[Region, int], T],
        *arguments: int,
    ) -> Operation[T]:
        """`data` goes to the start of a spare region. `finish` gets that, and the event's length."""
        payload = as_bytes(data)
        if len(payload) > c.MTU:
            raise ValueError(f"a message has at most {c.MTU} bytes; use a region or a file")
        region = self._spare_regions.pop() if self._spare_regions else self.region(2 * c.MTU)
        region[: len(payload)] = payload
        transfer.region = region._pointer
        transfer.length += len(payload)
        try:
            operation = self._queue(
                kind, transfer, lambda event: finish(region, event.length), *arguments
            )
        except OSError:
            self._spare_regions.append(region)
            raise
        operation.callbacks.append(lambda: self._spare_regions.append(region))
        return operation

    def _queue_put(self, put: c.Transfer, data: Data, header_data: int) -> Operation[int]:
        put.flags, put.header_data = c.ACK, c.unsigned(header_data, 64, "header data")
        return self._queue_copy("put", put, data, lambda _, length: length)

    def _queue_get(self, get: c.Transfer, size: int, offset: int) -> Operation[bytes]:
        get.flags, get.length = c.TRUNCATE, c.unsigned(size, 64, "a size")
        get.remote_offset = c.unsigned(offset, 32, "an offset")
        return self._queue_copy("get", get, b"", lambda region, length: region[:length])

    def _queue_call(self, request: c.Transfer, data: Data) -> Operation[bytes]:
        return self._queue_copy(
            "call", request, data, lambda region, n: region[c.MTU : c.MTU + n], c.MTU, c.MTU
        )

    def _queue_large(
        self, kind: str, transfer: c.Transfer, region: Region, span: slice, offset: int
    ) -> Operation[int]:
        start, stop, step = span.indices(len(region))
        if step != 1:
            raise ValueError("a span has no step")
        transfer.region = self._pointer_of(region)
        transfer.offset, transfer.length = start, max(stop - start, 0)
        transfer.large_offset = c.unsigned(offset, 64, "an offset")
        transfer.flags = c.LARGE | (c.TRUNCATE if kind == "get" else 0)
        return self._queue(kind, transfer, lambda event: int(event.large_length))
