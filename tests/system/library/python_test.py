#!/usr/bin/env python3
"""Usage: python_test.py SOURCE_ROOT BUILD_ROOT

The module efalnet, on a daemon of its own.
"""

import asyncio
import concurrent.futures
import ctypes
import errno
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

SOURCE, BUILD = map(Path, sys.argv[1:3])
sys.dont_write_bytecode = True
sys.path.insert(0, str(SOURCE / "python"))
import efalnet
from efalnet import _library, aio

SELF = "0@lo"
LARGE = 17 * efalnet.MTU + 5


class Node:
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        address = f"127.250.{os.getpid() >> 7 & 255}.{os.getpid() % 128 + 1}"
        (self.folder / "node.yaml").write_text(
            f"net: [{{net type: efa, local NI(s): [{{interfaces: {{0: 'soft:{address}'}}}}]}}]"
        )
        os.environ["EFALNET_SOCKET"] = str(self.folder / "socket")
        self.start()

    def spawn(self, *words, until):
        process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        self.addCleanup(process.communicate)
        self.addCleanup(process.terminate)
        self.assertTrue(any(until in line for line in process.stderr))
        return process

    def start(self):
        self.daemon = self.spawn(
            BUILD / "efalnetd/efalnetd", "--config", self.folder / "node.yaml",
            "--socket", self.folder / "socket", until="ready at",
        )

    def stop(self):
        self.daemon.terminate()
        self.assertEqual(self.daemon.wait(), 0)

    def open(self, module, **options):
        handle = module.Handle(**options)
        self.addCleanup(handle.close)
        return handle


class Blocking(Node, unittest.TestCase):
    def test_messages(self):
        net = self.open(efalnet)
        with net.inbox(40, 0, 0xFF) as inbox, net.offer(40, 256, bytearray(b"offered")) as offer:
            self.assertEqual(net.put(SELF, 40, 7, b"sent", header_data=1 << 63), 4)
            message = inbox.receive(60)
            self.assertEqual((message.data, message.match_bits), (b"sent", 7))
            self.assertEqual((message.initiator, message.header_data), (SELF, 1 << 63))
            self.assertRaises(TimeoutError, inbox.receive, 0.01)
            self.assertEqual(net.get(SELF, 40, 256, offset=2), b"fered")
            self.assertEqual(offer.wait(60), 1)
        self.assertEqual(net.control("net show")["net"][1]["net type"], "efa")

    def test_regions_are_buffers_of_any_size(self):
        net, data = self.open(efalnet), os.urandom(LARGE)
        with net.region(LARGE) as near, net.region(LARGE + 1) as far:
            with memoryview(near) as view, net.attach(40, 1, far, writable=True):
                view[:] = data
                self.assertEqual(net.put_from(SELF, 40, 1, near, offset=1), LARGE)
                self.assertEqual(net.get_into(SELF, 40, 1, near, span=slice(2, None)), LARGE - 2)
                self.assertTrue(far[1:] == data and view[3:] == data[:-3])
                self.assertRaisesRegex(OSError, "in use", far.close)
            self.assertRaises(PermissionError, net.attach, 0, 1, far)
            self.assertRaises(ValueError, self.open(efalnet).put_from, SELF, 40, 1, near)

    def test_files(self):
        net, path = self.open(efalnet), self.folder / "file"
        path.write_bytes(os.urandom(LARGE))
        with net.offer(40, 1, path), tempfile.TemporaryFile() as copy:
            self.assertEqual(net.get_file(SELF, 40, 1, copy), LARGE)
            copy.seek(0)
            self.assertTrue(copy.read() == path.read_bytes())
            with self.assertRaises(ZeroDivisionError):
                net.get_file(SELF, 40, 2, copy, timeout=None, progress=lambda done, _: 1 / done)

    def test_misuse_raises(self):
        net = self.open(efalnet)
        inbox = net.inbox(40, 1)
        self.assertRaisesRegex(ValueError, "not a NID", net.put, "0@lo\0", 40, 1, b"")
        self.assertRaises(ValueError, net.put, SELF, (1 << 32) + 40, 1, b"")
        self.assertRaises(ValueError, net.put, SELF, 40, 1, bytes(efalnet.MTU + 1))
        self.assertRaises(TypeError, net.put, SELF, 40, 1, 5)
        self.assertRaisesRegex(OSError, "1 MiB", net.get, SELF, 40, 1, efalnet.MTU + 1)
        self.assertRaises(FileNotFoundError, efalnet.Handle, self.folder / "absent")
        net.close()
        self.assertRaises(ValueError, inbox.receive, 0)

    def test_a_signal_cancels_a_transfer(self):
        net = self.open(efalnet)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with self.assertRaises(KeyboardInterrupt), net.region(LARGE) as region:
            net.get_into(SELF, 40, 1, region, timeout=None)
        self.assertRaises(TimeoutError, net.call, SELF, 41, 1, timeout=0.01)

    def test_a_signal_at_any_moment_leaves_nothing_in_flight(self):
        net, stuck = self.open(efalnet), 20
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        self.addCleanup(signal.setitimer, signal.ITIMER_REAL, 0)
        net.attach(40, 1, net.region(8), writable=True)
        for microseconds in range(1, 400):
            began = time.monotonic()
            with net.region(8) as region, self.assertRaises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6, stuck)
                while True:
                    net.get_into(SELF, 40, 1, region)
                    net.put(SELF, 40, 1, b"x")
            self.assertLess(time.monotonic() - began, stuck)

    def test_a_receiver_takes_the_events_of_an_attachment(self):
        server, net = self.open(efalnet), self.open(efalnet)
        server.attach(40, 1, server.region(8))
        inbox, get = server.inbox(40, 2), _library.transfer(SELF, 40, 1, 20)

        def exceed_the_kept_events():
            for _ in range(70):
                for _ in range(1000):
                    net._connection.call("queue_get", ctypes.byref(get))
                net.get(SELF, 40, 1)
            net.put(SELF, 40, 2, b"after")

        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(exceed_the_kept_events)
            self.assertEqual(inbox.receive(60).data, b"after")

    def regions_of(self, net):
        return net.control("client show")["client"][0]["regions"]

    def test_a_view_outlasts_its_region(self):
        net = self.open(efalnet)
        with net.region(8) as region:
            view = memoryview(region)
            view[0] = 7
        self.assertEqual((view[0], self.regions_of(net)), (7, 0))

    def test_a_dropped_region_is_released_once_nothing_uses_it(self):
        net = self.open(efalnet)
        with net.attach(40, 1, net.region(8)):
            for _ in range(5):
                net.region(8)
            self.assertEqual(self.regions_of(net), 2)
        with net.region(8):
            self.assertEqual(self.regions_of(net), 1)

    def test_the_examples_in_both_languages_answer_each_other(self):
        os.environ.update(PYTHONPATH=str(SOURCE / "python"), PYTHONDONTWRITEBYTECODE="1")
        script, request = SOURCE / "examples/rpc.py", BUILD / "examples/request"
        self.spawn(script, "serve", until="listening")
        self.assertEqual(subprocess.check_output([request, SELF, "c"]), b"C\n")
        self.assertEqual(subprocess.check_output([script, SELF, "a", "b"]), b"A\nB\n")


class Asyncio(Node, unittest.IsolatedAsyncioTestCase):
    async def serve(self, service):
        async for request in service:
            self.assertGreater(request.deadline, time.monotonic())
            request.reply(request.data * 2) if request.data else request.fail(errno.ENOENT)

    async def test_many_calls_and_a_restart(self):
        server, net = self.open(aio, reconnect=True), self.open(aio, reconnect=True)
        task = asyncio.create_task(self.serve(server.service(41, 1)))
        texts = [b"%d," % i for i in range(200)]
        replies = await asyncio.gather(*(net.call(SELF, 41, 1, text) for text in texts))
        self.assertEqual(replies, [text * 2 for text in texts])
        self.stop()
        self.start()
        server.inbox(42, 1)  # which returns once the server is back
        with self.assertRaisesRegex(FileNotFoundError, "the server says"):
            await net.call(SELF, 41, 1)
        server.close()
        with self.assertRaises(ValueError):
            await task

    async def test_an_idle_receiver_sleeps_and_a_cancelled_one_loses_nothing(self):
        net = self.open(aio)
        inbox, polls = net.inbox(40, 1), []
        take = inbox._take
        inbox._take = lambda timeout: polls.append(timeout) or take(timeout)
        with self.assertRaises(asyncio.TimeoutError):
            await asyncio.wait_for(inbox.receive(), 0.2)
        self.assertLess(len(polls), 10)
        task = asyncio.create_task(inbox.receive())
        await asyncio.sleep(0)
        self.open(efalnet).put(SELF, 40, 1, b"kept")
        net._on_readable()
        task.cancel()
        self.assertEqual((await inbox.receive()).data, b"kept")

    async def test_transfers_files_and_control(self):
        net, path = self.open(aio), self.folder / "file"
        path.write_bytes(os.urandom(LARGE))
        with net.offer(40, 1, path), net.region(LARGE) as region, tempfile.TemporaryFile() as copy:
            self.assertEqual(await net.get_into(SELF, 40, 1, region), LARGE)
            self.assertTrue(region[:] == path.read_bytes())
            self.assertEqual(await net.get(SELF, 40, 1, 9), region[:9])
            self.assertEqual(await net.get_file(SELF, 40, 1, copy), LARGE)
            with net.inbox(40, 2):
                self.assertEqual(await net.put(SELF, 40, 2, b"abc"), 3)
                self.assertEqual(await net.put_from(SELF, 40, 2, region, span=slice(5)), 5)
        self.assertIn("statistics", await net.control("stats show"))

    async def test_a_cancelled_transfer_frees_its_region(self):
        net = self.open(aio)
        with self.assertRaises(asyncio.TimeoutError), net.region(LARGE) as region:
            await asyncio.wait_for(net.get_into(SELF, 40, 1, region), 0.05)

    async def test_the_daemon_s_stop_ends_every_wait(self):
        net = self.open(aio)
        waits = net.inbox(40, 1).receive(), net.call(SELF, 41, 1, timeout=None)
        tasks = [asyncio.create_task(wait) for wait in waits]
        await asyncio.sleep(0)
        self.stop()
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        self.assertEqual([error.errno for error in errors], [errno.ESHUTDOWN] * 2)


unittest.main(argv=sys.argv[:1])
