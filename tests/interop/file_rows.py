"""Rows in which efalnetfs must show the files that the kernel's client shows."""

import errno
import mmap
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from common import call, expect
from file_site import PATIENCE, SOURCE
from rows import Row

NODES = ("tcp", "efa", "routed")
LAYOUTS = {
    "plain": "setstripe -c 1",
    "striped": "setstripe -c 2 -S 64K",
    "wide": "setstripe -c 2 -S 3M",
    "overstriped": "setstripe -C 5 -S 192K",
    "pool": "setstripe -c 2 -p both",
    "progressive": "setstripe -E 1M -c 1 -E 4M -c 2 -S 64K -E eof -c 2",
    "extending": "setstripe -E 1M -c 1 -E eof -c 2 -z 64M",
    "on-mdt": "setstripe -E 128K -L mdt -E eof -c 2",
    "mirrored": "mirror create -N2",
    "mirrored-on-mdt": "mirror create -N -E 128K -L mdt -E eof -c 1 -N -c 2 -S 64K",
}
DIRECTORIES = {
    "remote": "-i 1",
    "overstriped": "-C 4",
    **{hash: f"-c 2 -H {hash}" for hash in ("all_char", "fnv_1a_64", "crush", "crush2")},
}
LONG_CACHE = 3600
SIZES = (0, 1, 4095, 4096, 65537, 1048577, 5000003)
# All of struct stat but st_dev, which names the mount. Each process prints with one write.
STATS = "find . -print0 | xargs -0 -n 12 -P 8 stat -c '%n %i %f %h %u %g %t %T %s %o %b %.9X %.9Y %.9Z'"

ODDITIES = " && ".join((
    "mkdir -p a/b/c empty && echo deep >a/b/c/file && ln plain4095 a/link",
    "ln -s a/b to-directory && ln -s nowhere dangling && ln -s /proc/version absolute",
    "ln -s loop loop && ln -s $(printf 'long/%.0s' $(seq 800)) long-link",
    r"""echo long >$(printf 'n%.0s' $(seq 255)) && echo odd >"$(printf '\377\376 \t\\x')" """,
    "chown 12:34 plain1 && chmod 4751 plain1 && touch -d '2001-02-03 04:05:06' striped1",
))


def files_of(name, layout):
    return (
        f"for n in {' '.join(map(str, SIZES))}; do lfs {layout} {name}$n &&"
        f" dd if=/tmp/random of={name}$n bs=1M count=$n iflag=count_bytes status=none || exit; done &&"
        f" lfs {layout} {name}-holes && for at in 0 70 4500; do"
        f" echo data | dd of={name}-holes bs=1K seek=$at conv=notrunc status=none || exit; done &&"
        f" lfs {layout} {name}-regrown && head -c 200000 /tmp/random >{name}-regrown &&"
        f" truncate -s 70001 {name}-regrown && truncate -s 3000001 {name}-regrown"
    )


def directory_of(name, options):
    """Temporary names have rules of their own in the CRUSH hashes."""
    return (f"lfs mkdir {options} {name} && cd {name} && mkdir below && ln -s ../plain1 link &&"
            " for f in $(seq 12) .f.Ab3xZ9 f.12345678 below/f; do echo $f >$f; done")


def make_pool(site):
    if site.client.attempt("lfs pool_list rig.both")[0]:
        site.server.kernel.attempt("lctl pool_new rig.both && lctl pool_add rig.both 'OST[0-1]'")


def make_tree(site):
    make_pool(site)
    site.make_once(
        "tree", f"head -c {max(SIZES)} /dev/urandom >/tmp/random",
        *(files_of(*layout) for layout in LAYOUTS.items()),
        *(directory_of(*directory) for directory in DIRECTORIES.items()),
        # The other mirrored files keep a stale mirror.
        "lfs mirror resync mirrored5000003 mirrored65537 mirrored-on-mdt1048577",
        f"cd remote && {files_of('on-mdt', LAYOUTS['on-mdt'])}",
        directory_of("migrated", "-i 0") + " && cd .. && lfs migrate -m 1 -c 2 migrated",
        "ln striped4095 remote/far-link && echo moved >moved && mv moved remote", ODDITIES,
    )


def make_sample(site):
    """A small tree, for the programs that read all of it."""
    site.make_once("sample", "seq 60000 >plain4095 && echo >plain1 && lfs setstripe -c 2 -S 64K striped1 &&"
                   " seq 40000 | dd of=striped1 bs=300K seek=1 status=none && setfacl -m u:104:r striped1", ODDITIES)


def make_large(site):
    site.make_once("large", f"seq {site.arguments.entries} | xargs -n 500 -P 4 dash -c 'for f; do : >$f; done' -")


def here(line, folder):
    """Run a line as the kernel's client does."""
    done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, timeout=PATIENCE,
                          env={"PATH": "/usr/bin:/bin"})
    expect(done.returncode == 0, f"{line}: {(done.stderr + done.stdout)[:1000].decode(errors='replace')}")
    return done.stdout


def expect_same(ours, theirs):
    ours, theirs = sorted(ours.splitlines()), sorted(theirs.splitlines())
    only_ours, only_theirs = sorted(set(ours) - set(theirs)), sorted(set(theirs) - set(ours))
    expect(theirs and ours == theirs, f"{len(only_ours)} of {len(ours)} lines are only ours: "
           f"{only_ours[:4]}; {len(only_theirs)} of {len(theirs)} only the kernel's: {only_theirs[:4]}")


def expect_same_output(site, name, point, line):
    expect_same(here(line, point), site.kernel_bytes(f"cd {name} && {line}"))


def reference(site, name):
    """A folder with the kernel's view of a directory: its `stats`, an `archive` and the `files`."""
    folder = site.folder / f"kernel-{name}"
    if not folder.exists():
        site.forget()
        stats = site.kernel_bytes(f"cd {name} && {STATS}")
        archive = site.kernel_bytes(f"tar -C {name} -b 512 -c .")
        (folder / "files").mkdir(parents=True)
        (folder / "stats").write_bytes(stats)
        (folder / "archive").write_bytes(archive)
        call("tar", "-C", folder / "files", "-xf", folder / "archive")
    return folder


def expect_same_files(ours, theirs):
    call("diff", "-rq", "--no-dereference", ours, theirs / "files", timeout=PATIENCE)


@contextmanager
def scratch(site):
    with tempfile.TemporaryDirectory(dir=site.folder) as folder:
        yield Path(folder)


def bytes_on_path(site, node):
    if node == "routed":
        return site.daemons["router"].statistics()["route_length"]
    return site.daemons[node].bytes_moved(node)


def compare(name, make, node, caches, site):
    make(site)
    theirs, before = reference(site, name), bytes_on_path(site, node)
    with scratch(site) as folder:
        site.run(node, "cp", "-r", f"{SOURCE}/{name}", folder / "copy")
        expect_same_files(folder / "copy", theirs)
    for cache in caches:
        with site.mounted(node, name, "--cache", cache) as point:
            here("ls -lR >/dev/null" if cache else ":", point)  # the attributes then come with the listings
            expect_same(here(STATS, point), (theirs / "stats").read_bytes())
            expect_same_files(point, theirs)
    listed = site.run(node, "ls", f"{SOURCE}/{name}").splitlines()
    expect(len(listed) == len(os.listdir(theirs / "files")), f"ls shows {len(listed)} names")
    expect(bytes_on_path(site, node) - before > (theirs / "archive").stat().st_size / 2,
           f"the data did not take the path {node}")
    return f"({len((theirs / 'stats').read_bytes().splitlines())} names)"


def large_listing(site):
    make_large(site)
    line = r"find . -maxdepth 1 -printf '%f %i %y\n'"
    theirs = site.kernel_bytes(f"cd large && {line}")
    names = b"\n".join(entry.split()[0] for entry in theirs.splitlines()[1:])
    for node in NODES:
        expect_same(site.run(node, "ls", f"{SOURCE}/large"), names)
        with site.mounted(node, "large") as point:
            expect_same(here(line, point), theirs)
    return f"({len(names.split())} names)"


def outcome(function, *arguments):
    try:
        function(*arguments)
        return 0
    except OSError as error:
        return error.errno


def copiers(site):
    make_sample(site)
    theirs = reference(site, "sample")
    expect(shutil.which("rsync"), "install rsync")
    with site.mounted("tcp", "sample") as point:
        call("tar", "-C", point, "-df", theirs / "archive", timeout=PATIENCE)
        for line in ("rsync -aHAS ../mnt/ .", "tar -C ../mnt -Sc . | tar -x", "cp -a ../mnt/. ."):
            with scratch(site) as folder:
                here(line, folder)
                call("tar", "-C", folder, "-df", theirs / "archive")
                expect_same_files(folder, theirs)
        expect_same_output(site, "sample", point,
                           r"find . -printf '%p %y %Y %l\n' -type f -links +1 -printf 'linked %p\n'")


def system_calls(site):
    make_tree(site)
    theirs = reference(site, "tree") / "files"
    with site.mounted("tcp", "tree") as point:
        for name in (f"{layout}1048577" for layout in LAYOUTS):
            data = (theirs / name).read_bytes()
            with (point / name).open("rb") as file:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                    expect(mapped[:] == data, f"mmap of {name} differs")
                file.seek(-70000, os.SEEK_END)
                expect(file.read() == data[-70000:], f"the end of {name} differs")
        expect(site.run("tcp", "cat", f"{SOURCE}/tree/to-directory/c/file") == b"deep\n", "cat differs")
        for name, number in (("dangling", errno.ENOENT), ("loop", errno.ELOOP), ("a", errno.EISDIR),
                             ("plain1/x", errno.ENOTDIR), ("n" * 256, errno.ENAMETOOLONG)):
            expect(outcome((point / name).read_bytes) == number, f"{name}: no {errno.errorcode[number]}")
        for write in ((point / "plain1").touch, (point / "new").mkdir, (point / "plain1").unlink,
                      partial((point / "plain1").write_bytes, b"x")):
            expect(outcome(write) == errno.EROFS, f"{write} got no EROFS")
        ours, kernels = os.statvfs(point), site.kernel("stat -f -c '%b %S' .").split()
        # On ZFS the total drifts as the pool is used.
        expect(abs(ours.f_blocks * ours.f_frsize / (int(kernels[0]) * int(kernels[1])) - 1) < 0.01,
               f"df shows {ours}, not {kernels}")


def special_files(site):
    site.make_once("special", "mkfifo fifo && mknod character c 1 3 && mknod block b 7 200",
                   "lfs setstripe --foreign=none --xattr=elsewhere foreign")
    with site.mounted("tcp", "special") as point:
        expect_same_output(site, "special", point, STATS)
        expect(outcome((point / "foreign").read_bytes) == errno.EOPNOTSUPP, "a foreign file was read")
    said = site.attempt("tcp", "cat", f"{SOURCE}/special/foreign").stderr
    expect(b"foreign" in said.rpartition(b"special/foreign")[2], f"the error does not say why: {said}")


# Each user's group and supplementary groups. User 100 and group 200 own the files.
USERS = {0: (0, 0), 100: (1, 1), 101: (200, 1), 102: (1, 200), 103: (1, 1), 104: (1, 1),
         105: (300, 1), 106: (1, 300), 107: (1, 200, 300)}
# A mode, and what an ACL adds to it.
RIGHTS = [(mode, "") for mode in ("700", "750", "705", "070", "711", "744")] + [
    ("700", "u:104:rx"), ("700", "g:300:rx"), ("755", "u:104:-"), ("755", "g:300:-"),
    ("700", "u:104:rx,g:300:rx,m::-"), ("700", "g:300:x"),
    ("700", ",".join(f"u:{user}:rx" for user in (*range(1000, 1100), 104))),
]
INNER = " ".join(f"d{n}/f" for n in range(len(RIGHTS)))
PROBE = f"cat f* {INNER} 2>&1; ls -d {INNER} 2>&1; ls d* 2>&1"


def introduce_users(site):
    """The MDTs then look up each user's groups, as they do by default."""
    members = {group: [f"u{user}" for user, groups in USERS.items() if group in groups]
               for group in (1, 200, 300)}
    passwd = " ".join(f"u{user}:x:{user}:{groups[0]}::/:" for user, groups in USERS.items())
    groups = " ".join(f"g{group}:x:{group}:{','.join(names)}" for group, names in members.items())
    site.server.run(rf"printf '%s\n' {passwd} >/etc/passwd && printf '%s\n' {groups} >/etc/group")
    site.server.set("mdt.*.identity_upcall=/bin/l_getidentity", "mdt.*.identity_flush=-1")


def rights(are_known, site):
    site.make_once("rights", *(
        f"echo f{n} >f{n} && lfs mkdir -c {1 + n % 2} d{n} && echo d{n} >d{n}/f &&"
        f" chown 100:200 f{n} d{n} && chmod {mode} f{n} d{n}" + f" && setfacl -m {acl} f{n} d{n}" * bool(acl)
        for n, (mode, acl) in enumerate(RIGHTS)), "setfacl -d -m u:104:r d0")
    seen = set()
    try:
        if are_known:
            introduce_users(site)
        with site.mounted("tcp", "rights") as point:
            for user, (group, *others) in USERS.items():
                if 300 in others and not are_known:
                    continue  # the kernel's lookups do not send an ACL's group, and are wrongly refused
                line = (f"setpriv --reuid {user} --regid {group} --groups {','.join(map(str, others))}"
                        f" dash -c '{PROBE}' | sed 's/^/{user}: /'")
                site.forget()
                ours = here(line, point)
                expect_same(ours, site.kernel_bytes(f"cd rights && {line}"))
                seen.add(ours.count(b"Permission denied"))
            expect_same_output(site, "rights", point, "getfacl -n --access f* d*")
    finally:
        site.server.set("mdt.*.identity_upcall=NONE")
    expect(len(seen) > 4, "the users' rights hardly differ")


NO_UPCALL = ('disable "identity_upcall" with ACL enabled',)
ROWS = [
    *(Row(f"tree, {node}", partial(compare, "tree", make_tree, node, (0, LONG_CACHE))) for node in NODES),
    Row("large directory, listed", large_listing),
    # Without a cache, such a row takes over 10 minutes.
    *(Row(f"large directory, {node}", partial(compare, "large", make_large, node, [0 if node == "tcp" else LONG_CACHE]))
      for node in NODES),
    Row("rsync, tar, cp and find", copiers),
    Row("system calls", system_calls),
    Row("special files", special_files),
    Row("rights, with the groups in requests", partial(rights, False), NO_UPCALL),
    Row("rights, with the server's groups", partial(rights, True), NO_UPCALL),
]
