"""A handle whose calls block. Time-outs are in seconds, and None waits for ever."""

from __future__ import annotations

import concurrent.futures
import ctypes
import errno
import json
import os
import threading
import time
from typing import IO, Any, Callable, TypeVar

from . import _library as c
from ._core import DEFAULT_TIMEOUT, SIGNAL_CHECK_MS, HandleBase, Operation
from ._objects import Data, InboxBase, Message, OfferBase, Region, Request, ServiceBase, Source

T = TypeVar("T")

PROGRESS_INTERVAL = 0.1


class _Blocking(Source[T]):
    def __init__(self, handle: Handle, pointer: ctypes.c_void_p) -> None:
        super().__init__(handle._connection, pointer)
        self._handle = handle

    def _next(self, timeout: float | None) -> T:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            try:
                return self._take(min(c.milliseconds(deadline - time.monotonic()), SIGNAL_CHECK_MS))
            except (InterruptedError, TimeoutError):
                if time.monotonic() >= deadline:
                    cause = f"nothing arrived within {timeout} s"
                    raise TimeoutError(errno.ETIMEDOUT, cause) from None
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self._handle._drain()  # the attachments' events have stopped the matching


class Inbox(_Blocking[Message], InboxBase):
    def receive(self, timeout: float | None = None) -> Message:
        return self._next(timeout)


class Service(_Blocking[Request], ServiceBase):
    def receive(self, timeout: float | None = None) -> Request:
        return self._next(timeout)


class Offer(_Blocking[int], OfferBase):
    def wait(self, timeout: float | None = None) -> int:
        """Waits for a GET, and returns how many were answered since the last call."""
        return self._next(timeout)


class Handle(HandleBase):
    """A connection to the daemon, for one thread at a time."""

    def _run(self, transfer: c.Transfer, queue: Callable[[], Operation[T]]) -> T:
        try:
            operation = queue()
            while not operation.ended:
                self._wait()
        except BaseException:
            for identity in transfer.ids:
                self._abort(identity)
            raise
        return operation.result()

    def put(
        self, nid: str, portal: int, match_bits: int, data: Data, *,
        header_data: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        """Sends one message, and returns how many bytes the target took."""
        put = c.transfer(nid, portal, match_bits, timeout)
        return self._run(put, lambda: self._queue_put(put, data, header_data))

    def get(
        self, nid: str, portal: int, match_bits: int, size: int = c.MTU, *,
        offset: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> bytes:
        """Reads up to `size` bytes in one message."""
        get = c.transfer(nid, portal, match_bits, timeout)
        return self._run(get, lambda: self._queue_get(get, size, offset))

    def call(
        self, nid: str, portal: int, service: int, data: Data = b"", *,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> bytes:
        """Sends a request once, and returns the reply."""
        request = c.transfer(nid, portal, service, timeout)
        return self._run(request, lambda: self._queue_call(request, data))

    def put_from(
        self, nid: str, portal: int, match_bits: int, region: Region, *,
        span: slice = slice(None), offset: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        """Sends a span of any size to `offset` in the target, and returns how much it took."""
        put = c.transfer(nid, portal, match_bits, timeout)
        return self._run(put, lambda: self._queue_large("put", put, region, span, offset))

    def get_into(
        self, nid: str, portal: int, match_bits: int, region: Region, *,
        span: slice = slice(None), offset: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        """Fills a span of any size from `offset` in the target, and returns how much there was."""
        get = c.transfer(nid, portal, match_bits, timeout)
        return self._run(get, lambda: self._queue_large("get", get, region, span, offset))

    def get_file(
        self, nid: str, portal: int, match_bits: int, file: IO[bytes], *,
        progress: Callable[[int, int], None] | None = None, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        """Writes all that is offered to `file`. An exception from `progress` cancels that."""
        get = c.transfer(nid, portal, match_bits, timeout)
        get.length = c.WHOLE
        state = [0, c.WHOLE]
        stop = threading.Event()

        def note(_context: object, done: int, total: int) -> bool:
            state[:] = done, total
            return stop.is_set()

        # On this thread, a KeyboardInterrupt would be raised inside the callback, and be lost.
        file.flush()
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            arguments = ctypes.byref(get), file.fileno(), c.Progress(note), None
            download = pool.submit(self._connection.call, "get_file", *arguments)
            try:
                while concurrent.futures.wait([download], PROGRESS_INTERVAL).not_done:
                    if progress:
                        progress(*state)
            finally:
                stop.set()
        return download.result()

    def inbox(self, portal: int, match_bits: int, ignore_bits: int = 0) -> Inbox:
        return Inbox(self, self._open_inbox(portal, match_bits, ignore_bits))

    def service(self, portal: int, service: int) -> Service:
        return Service(self, self._open_service(portal, service))

    def offer(self, portal: int, match_bits: int, data: Data | os.PathLike[str]) -> Offer:
        """Answers GETs from a copy of the data, or from the file of any size at that path."""
        return Offer(self, self._open_offer(portal, match_bits, data))

    def control(self, command: str, **keys: Any) -> Any:
        """Sends a control request, such as "net show", and returns its answer."""
        reply = ctypes.c_char_p()
        request = json.dumps({"command": command, **keys}).encode()
        self._connection.call("control", request, ctypes.byref(reply))
        try:
            return json.loads(reply.value or b"{}")
        finally:
            c.free(reply)
