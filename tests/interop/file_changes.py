"""Rows in which the kernel's client changes the files that efalnetfs reads. It never syncs."""

import os
import threading
from contextlib import ExitStack, contextmanager

from common import expect, wait_for
from file_rows import DIRECTORIES, LAYOUTS, STATS, expect_same_output, make_pool, outcome
from file_site import SOURCE
from rows import Row

ALL = 8 << 20
OVERWRITES = 40


@contextmanager
def opened(path):
    """Yields a descriptor that uses the page cache, and one that does not."""
    with ExitStack() as stack:
        fds = []
        for flags in (os.O_RDONLY, os.O_RDONLY | os.O_DIRECT):
            fds.append(os.open(path, flags))
            stack.callback(os.close, fds[-1])
        yield fds


def overwrite(path, offset, text):
    """With the time set back, neither size nor time shows it."""
    return (f"printf {text} | dd of={path} oflag=seek_bytes seek={offset} conv=notrunc status=none"
            f" && touch -d '2020-01-01 00:00:00' {path}")


def change(site, path, fds):
    def after(line, expected):
        site.kernel(line)
        for fd in fds:
            expect(os.pread(fd, ALL, 0) == expected, f"the mount is wrong after: {line}")
        return expected

    data = after("true", b"")
    for offset, text in ((0, "first"), (0, "again"), (0, "third"), (1 << 20, "far"), (1 << 17, "in")):
        data = after(overwrite(path, offset, text),
                     data[:offset].ljust(offset, b"\0") + text.encode() + data[offset + len(text):])
    data = after(f"printf more >>{path}", data + b"more") + b"dirty"
    site.kernel(f"printf dirty >>{path}")
    expect(site.run("tcp", "cat", f"{SOURCE}/{path}") == data, f"cat of {path} is wrong")
    if "mirrored" in path:
        after(f"lfs mirror resync {path}", data)
        data = after(overwrite(path, 0, "stale"), b"stale" + data[5:])
    else:
        after(f"lfs migrate -c 2 -S 128K {path}", data)
    data = after(f"truncate -s 3 {path}", data[:3])
    data = after(f"truncate -s 200000 {path}", data.ljust(200000, b"\0"))
    after(f"mv {path} {path}.old", data)
    after(f"rm {path}.old", data)


def data_changes(site):
    make_pool(site)
    site.make("live")
    with site.mounted("tcp", "live") as point:
        for name, layout in LAYOUTS.items():
            site.kernel(f"lfs {layout} live/{name}")
            with opened(point / name) as fds:
                change(site, f"live/{name}", fds)
        expect(not os.listdir(point), "removed files are still listed")


def name_changes(site):
    directories = {"plain": "-i 0", "remote": DIRECTORIES["remote"], "striped": DIRECTORIES["crush"]}
    site.make("names", *(f"lfs mkdir {options} {name}" for name, options in directories.items()))
    view = "find . -printf '%p %y %m %n %i %l\\n' -type f -printf '%p %s\\n' -exec grep -H . {} +"
    with site.mounted("tcp", "names") as point:
        for line in ("echo 1 >a", "echo 22 >b && mv b a", "ln a c && chmod 600 c", "mv a b && ln -s c a",
                     "rm a && mkdir a && mv b a", "mv a d", "rm -r d"):
            for name in directories:
                site.kernel(f"cd names/{name} && {line}")
            expect_same_output(site, "names", point, view)
        for line in ("mv plain/c remote/e", "lfs migrate -m 0 remote", "lfs migrate -m 1 striped"):
            site.kernel(f"cd names && {line}")
            expect_same_output(site, "names", point, view)


@contextmanager
def other_readers(path):
    """Their answers may be older than a write, and must not pass for a later reader's."""
    is_over, errors = threading.Event(), []

    def repeat(action):
        while not is_over.wait(0.002) and not errors:
            errors.extend(filter(None, [outcome(action)]))

    threads = [threading.Thread(target=repeat, args=[action]) for action in (path.read_bytes, path.stat)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    expect(not errors, f"another reader got errno {errors}")


def busy_file(site):
    site.make("busy", *(f"lfs {LAYOUTS[name]} {name}" for name in ("striped", "on-mdt")))
    with site.mounted("tcp", "busy") as point:
        for name in ("striped", "on-mdt"):
            with opened(point / name) as fds, other_readers(point / name):
                data = b""
                for number in range(OVERWRITES):
                    text, appends = f"{number:04}", number % 2
                    site.client.run(f"printf {text} {'>>' if appends else '1<>'}/mnt/busy/{name}")
                    data = data + text.encode() if appends else text.encode() + data[4:]
                    for fd in fds:
                        expect(os.pread(fd, 4096, 0) == data, f"a read of {name} missed write {number}")


@contextmanager
def archiving(site):
    site.server.set("mdt.*.hsm.loop_period=1", "mdt.*.hsm_control=enabled")
    site.client.run("rm -rf /tmp/archive && mkdir /tmp/archive")
    copytool = site.guest.spawn("lhsmtool_posix --hsm-root /tmp/archive /mnt")
    try:
        wait_for("the copytool", lambda: site.server.get("mdt.*.hsm.agents").count("uuid") == 2, 60, 1)
        yield
    finally:
        copytool.terminate()
        copytool.wait()
        site.server.set("mdt.*.hsm_control=shutdown")


def release(site, path):
    def state():
        return site.kernel(f"lfs hsm_state {path}")

    if "archived" not in state():
        site.kernel(f"lfs hsm_archive {path}")
        wait_for(f"the archiving of {path}", lambda: "archived" in state(), 120, 1)
    site.kernel(f"lfs hsm_release {path}")
    expect("released" in state(), f"{path} is not released")


def expect_refused(site, point, name):
    done = site.attempt("tcp", "--timeout", 20, "cat", f"{SOURCE}/hsm/{name}")
    expect(done.returncode == 1 and not done.stdout and b"restor" in done.stderr, f"cat gave {done}"[:600])
    expect(outcome((point / name).read_bytes), "the mount read a file that cannot be restored")


def released_files(site):
    names = ("plain", "progressive", "remote/plain")
    site.make("hsm", "lfs mkdir -i 1 remote && head -c 1500001 /dev/urandom >/tmp/random", *(
        f"lfs {LAYOUTS[os.path.basename(name)]} {name} && cat /tmp/random >{name}" for name in names))
    data = site.kernel_bytes("cat /tmp/random")
    with site.mounted("tcp", "hsm", "--timeout", 60) as point:
        with archiving(site):
            for name in names:
                release(site, f"hsm/{name}")
            site.forget()
            expect_same_output(site, "hsm", point, STATS)
            for name in names:
                expect(site.run("tcp", "cat", f"{SOURCE}/hsm/{name}") == data, f"cat of {name} is wrong")
                release(site, f"hsm/{name}")
                expect((point / name).read_bytes() == data, f"the mount's {name} is wrong")
            wait_for("the mount to close it", lambda: not site.client.attempt(
                "lfs hsm_release /mnt/hsm/plain")[0], 30, 1)
            site.client.run("rm -r /tmp/archive/0*")
            expect_refused(site, point, "plain")
        expect_refused(site, point, "plain")


# The mount may ask for an object that has just been destroyed.
DESTROYED = (r"delayed lvb init failed \(rc -2\)",)
ROWS = [
    Row("changed data", data_changes, DESTROYED),
    Row("changed names", name_changes, DESTROYED),
    Row("changes among other readers", busy_file),
    Row("released files", released_files),
]
