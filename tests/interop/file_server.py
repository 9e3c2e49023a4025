"""A Lustre server on ZFS in a guest, and the image that it shares with its clients."""

import shutil
from pathlib import Path

from common import call, expect, wait_for
from daemon import GUEST_BUILD
from guest import Guest, ipv4
from image import Image
from setups import Setup, start_kernel

TOOL = "tools/efalnetfs/efalnetfs"
# The kernel's client gets the host's programs, so that both sides print alike.
PROGRAMS = ("cat", "cp", "dd", "find", "getfacl", "ls", "setfacl", "stat", "tar", "time", "xargs")
# The guests that can serve. One of them runs at a time.
NODES = (1, 3)
MGS = ":".join(f"{ipv4(number)}@tcp" for number in NODES)
TARGETS = (("ost", 0), ("ost", 1), ("mdt", 0), ("mdt", 1))


class FileImage(Image):
    def __init__(self, arguments, folder):
        self._zfs, self._build = arguments.zfs, arguments.build
        super().__init__(arguments.lustre, arguments.efa_include, folder, arguments.build, True)
        expect(self.has_file_system, "this Lustre tree has no server")

    def _add_file_system(self):
        modules = super()._add_file_system()
        tools = self._lustre / "lustre/utils"
        for name in ("mkfs.lustre", "lhsmtool_posix"):
            self._add_program(tools / ".libs" / name)
        self._add_program(tools / "l_getidentity")
        for name in PROGRAMS:
            expect(shutil.which(name), f"install {name}")
            self._add_program(Path(shutil.which(name)), "usr/bin")
        self._add_program(self._build / TOOL, (GUEST_BUILD / TOOL).parent)
        # glibc loads it to cancel a thread.
        self._add(call("cc", "-print-file-name=libgcc_s.so.1").strip(), "lib/libgcc_s.so.1")
        installed = call("modinfo", "-k", self.release, "-n", "fuse", "virtio_blk").split()
        return [*modules, *map(Path, installed), *self._add_zfs()]

    def _add_zfs(self):
        def found(folder, pattern):
            paths = list(folder.glob(pattern))
            expect(paths, f"{folder} has no {pattern}")
            return paths

        libraries = {path.parent for path in found(self._zfs, "**/libzfs.so*")}
        for name in ("zfs", "zpool"):
            self._add_program(found(self._zfs, f"**/sbin/{name}")[0], "bin", libraries)
        (plugin,) = found(self._lustre, "lustre/utils/mount_osd_zfs.so")
        self._add_program(plugin, "lustre/utils", libraries)
        return found(self._lustre, "lustre/*/osd_zfs.ko") + found(self._zfs, "**/*.ko")


class Server:
    """An MGS, two MDTs and two OSTs. `disk` holds them, and is formatted if it is new."""

    def __init__(self, image, network, disk, folder, cleanup, commands):
        self._image, self._network, self._disk = image, network, disk
        self._folder, self._cleanup, self._commands = folder, cleanup, commands
        is_new = not disk.exists()
        if is_new:
            call("truncate", "--size", "8G", disk)
        self.boot(NODES[0])
        if is_new:
            self._format()
        self.serve()
        # An earlier run's client will not return. MDT 0 would hang if it were told so at its mount.
        for kind, index in () if is_new else TARGETS:
            self.kernel.attempt(f"lctl --device rig-{kind.upper()}{index:04} abort_recovery")
        self.await_targets()

    def boot(self, number):
        self.number, nets = number, ("tcp", "efa")
        self._guest = Guest(self._image, self._network, number, self._folder, self._cleanup, self._disk)
        self.kernel = start_kernel(self._guest, number, Setup(nets), nets, self._commands)
        self.kernel.restart()
        self.run = self.kernel.run
        self.run("modprobe -a virtio_blk osd_zfs mgs mgc mdt mdd lod osp ofd lustre")

    def _format(self):
        # Given a whole disk, zpool would wait for udev.
        self.run(r"printf 'o\nn\np\n1\n2048\n\nw\n' | fdisk /dev/vda")
        self.run("zpool create -m none -O checksum=off pool /dev/vda1")
        mkfs = "LUSTRE=/lustre mkfs.lustre --backfstype=zfs --force-nohostid"
        mkfs += "".join(f" --servicenode={nid}" for nid in MGS.split(":"))
        self.run(f"{mkfs} --mgs pool/mgs")
        for kind, index in TARGETS:
            self.run(f"{mkfs} --fsname=rig --mgsnode={MGS} --{kind} --index={index} pool/{kind}{index}")

    def serve(self):
        self.run("zpool list pool || zpool import -f -d /dev/vda1 pool")
        self.mount("mgs")
        for kind, index in TARGETS:
            self.mount(f"{kind}{index}")
        self.set("mdt.*.identity_upcall=NONE")

    def mount(self, name):
        self.run(f"mkdir -p /srv/{name} && LUSTRE=/lustre mount.lustre pool/{name} /srv/{name}")

    def await_targets(self):
        wait_for("the recovery to end", lambda: "RECOVERING" not in self.get("*.*.recovery_status"), 600, 1)
        wait_for("each MDT to reach both OSTs",
                 lambda: self.get("osp.*OST*.prealloc_status").split() == ["0"] * 4, 300, pause=1)

    def get(self, name):
        # lctl colours what it writes to a terminal.
        return self.run(f"lctl get_param -n '{name}' | cat")

    def set(self, *settings):
        self.run("lctl set_param -n " + " ".join(f"'{setting}'" for setting in settings))

    def commit(self):
        self.run("zpool sync")

    def crash(self):
        self._guest.halt()
