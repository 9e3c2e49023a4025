"""A struct efalnet, guarded against the uses that would corrupt it."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
from typing import Any

from . import _library as c


class Connection:
    def __init__(self, path: str | os.PathLike[str] | None, reconnect: bool) -> None:
        self.net = ctypes.c_void_p()
        self.path = path
        self._lock = threading.Lock()
        self._pid = os.getpid()
        name = None if path is None else os.fsencode(path)
        result = c.library.efalnet_connect(name, c.RECONNECT * reconnect, ctypes.byref(self.net))
        if result < 0:
            raise OSError(-result, c.last_error())

    def run(
        self, name: str, subject: ctypes.c_void_p, *arguments: Any,
        results: list[int] | None = None, frees: bool = False,
    ) -> int:
        """Calls a function on the handle or on one of its objects, which it perhaps `frees`.

        Its result is appended to `results`, even if a signal's handler raises as it returns.
        """
        if self._pid != os.getpid():
            raise RuntimeError("a forked child must open its own handle")
        if self._lock.locked():
            raise RuntimeError("the handle is in use; give each thread its own")
        function = getattr(c.library, f"efalnet_{name}")
        results = [] if results is None else results
        with self._lock:
            if not self.net or not subject:
                raise ValueError("the handle or its object is closed")
            try:
                # Handlers run between bytecodes, and this calls and stores within one.
                results.extend(itertools.starmap(function, [(subject, *arguments)]))
            finally:
                if frees and results and not results[-1]:
                    subject.value = None
            result = results[-1] or 0
            if result < 0:
                raise OSError(-result, c.last_error())
            return result

    def call(self, name: str, *arguments: Any) -> int:
        return self.run(name, self.net, *arguments)

    def make(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        made = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(made))
        return made

    def release(self, name: str, subject: ctypes.c_void_p) -> None:
        """Does nothing if the object has gone already, perhaps with the handle."""
        if self.net and subject and self._pid == os.getpid():
            self.run(name, subject, frees=True)

    def __del__(self) -> None:
        self.release("close", self.net)
