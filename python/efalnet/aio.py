"""The handle of efalnet.blocking, for asyncio. Cancelling a task cancels its transfer."""

from __future__ import annotations

import asyncio
import ctypes
import os
import threading
from collections import deque
from typing import IO, Any, Callable, TypeVar

from . import _library as c
from . import blocking
from ._core import DEFAULT_TIMEOUT, HandleBase, Operation
from ._objects import Data, InboxBase, Message, OfferBase, Region, Request, ServiceBase, Source

T = TypeVar("T")

COPIES_IN_FLIGHT = 64  # each takes a region of 2 MiB


class _Awaitable(Source[T]):
    def __init__(self, handle: Handle, pointer: ctypes.c_void_p) -> None:
        super().__init__(handle._connection, pointer)
        self._handle = handle
        self._taken: deque[T] = deque()  # here, so that a task that is cancelled loses nothing

    def _poll(self) -> bool:
        try:
            if not self._taken:
                self._taken.append(self._take(0))
        except (TimeoutError, InterruptedError):
            return False
        return True

    async def _next(self) -> T:
        while not self._poll():
            await self._handle._until(self._poll)
        return self._taken.popleft()

    def __aiter__(self) -> _Awaitable[T]:
        return self

    async def __anext__(self) -> T:
        return await self._next()

    def close(self) -> None:
        super().close()
        self._handle._check_waiters()


class Inbox(_Awaitable[Message], InboxBase):
    async def receive(self) -> Message:
        return await self._next()


class Service(_Awaitable[Request], ServiceBase):
    async def receive(self) -> Request:
        return await self._next()


class Offer(_Awaitable[int], OfferBase):
    async def wait(self) -> int:
        return await self._next()


class Handle(HandleBase):
    """A connection to the daemon, for any number of tasks of the running loop."""

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, reconnect: bool = False
    ) -> None:
        self._loop = asyncio.get_running_loop()
        super().__init__(path, reconnect=reconnect)
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._copies = asyncio.Semaphore(COPIES_IN_FLIGHT)
        self._fd = self._connection.call("fd")
        self._loop.add_reader(self._fd, self._on_readable)

    def close(self) -> None:
        if self._connection.net:
            self._loop.remove_reader(self._fd)
        super().close()
        self._check_waiters()

    def _check_waiters(self) -> None:
        for waiter, is_ready in self._waiters.items():
            try:
                if not waiter.done() and not self._connection.net:
                    waiter.set_exception(ValueError("the handle is closed"))
                elif not waiter.done() and is_ready():
                    waiter.set_result(None)
            except (OSError, ValueError) as error:
                waiter.set_exception(error)

    def _on_readable(self) -> None:
        self._check_waiters()  # first, since the descriptor stays readable after they have looked
        try:
            self._dispatch(0)
        except BrokenPipeError:  # ESHUTDOWN: every operation has had its final event
            self._loop.remove_reader(self._fd)
            self._check_waiters()

    async def _until(
        self, is_ready: Callable[[], bool], operation: Operation[Any] | None = None
    ) -> None:
        waiter = self._loop.create_future()
        if operation:  # any call on the handle may take its event
            operation.callbacks.append(lambda: None if waiter.done() else waiter.set_result(None))
        self._waiters[waiter] = is_ready
        try:
            await waiter
        finally:
            del self._waiters[waiter]

    async def _finish(self, operation: Operation[T]) -> T:
        try:
            self._connection.call("submit")
            await self._until(lambda: operation.ended, operation)
        except asyncio.CancelledError:
            if self._cancel(operation.id):
                await self._until(lambda: operation.ended, operation)
            raise
        return operation.result()

    async def put(
        self, nid: str, portal: int, match_bits: int, data: Data, *,
        header_data: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        async with self._copies:
            put = c.transfer(nid, portal, match_bits, timeout)
            return await self._finish(self._queue_put(put, data, header_data))

    async def get(
        self, nid: str, portal: int, match_bits: int, size: int = c.MTU, *,
        offset: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> bytes:
        async with self._copies:
            get = c.transfer(nid, portal, match_bits, timeout)
            return await self._finish(self._queue_get(get, size, offset))

    async def call(
        self, nid: str, portal: int, service: int, data: Data = b"", *,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> bytes:
        async with self._copies:
            request = c.transfer(nid, portal, service, timeout)
            return await self._finish(self._queue_call(request, data))

    async def put_from(
        self, nid: str, portal: int, match_bits: int, region: Region, *,
        span: slice = slice(None), offset: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        put = c.transfer(nid, portal, match_bits, timeout)
        return await self._finish(self._queue_large("put", put, region, span, offset))

    async def get_into(
        self, nid: str, portal: int, match_bits: int, region: Region, *,
        span: slice = slice(None), offset: int = 0, timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        get = c.transfer(nid, portal, match_bits, timeout)
        return await self._finish(self._queue_large("get", get, region, span, offset))

    async def _on_thread(self, work: Callable[[blocking.Handle], T]) -> T:
        def run() -> T:
            with blocking.Handle(self._connection.path) as handle:
                return work(handle)

        return await asyncio.to_thread(run)

    async def get_file(
        self, nid: str, portal: int, match_bits: int, file: IO[bytes], *,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> int:
        cancelled = threading.Event()

        def check(_done: int, _total: int) -> None:
            if cancelled.is_set():
                raise asyncio.CancelledError

        def download(handle: blocking.Handle) -> int:
            with copy:
                return handle.get_file(
                    nid, portal, match_bits, copy, progress=check, timeout=timeout
                )

        file.flush()
        copy = open(os.dup(file.fileno()), "wb")  # since a cancelled task may close `file` at once
        try:
            return await self._on_thread(download)
        finally:
            cancelled.set()

    async def control(self, command: str, **keys: Any) -> Any:
        return await self._on_thread(lambda handle: handle.control(command, **keys))

    def inbox(self, portal: int, match_bits: int, ignore_bits: int = 0) -> Inbox:
        return Inbox(self, self._open_inbox(portal, match_bits, ignore_bits))

    def service(self, portal: int, service: int) -> Service:
        return Service(self, self._open_service(portal, service))

    def offer(self, portal: int, match_bits: int, data: Data | os.PathLike[str]) -> Offer:
        return Offer(self, self._open_offer(portal, match_bits, data))
