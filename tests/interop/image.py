"""The guests' kernel and initial file system, made from a built Lustre tree and this host."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from common import Skip, call, expect
from daemon import CLIENT, DEVICE_TESTS, GUEST_BUILD, SERVER

HERE = Path(__file__).resolve().parent
HOST_MODULES = ("virtio_pci", "virtio_net", "crc32_generic", "crc32c_generic", "ipvlan", "9p",
                "9pnet_virtio", "rdma_ucm")
LUSTRE_MODULES = ("libcfs", "lnet", "ksocklnd", "kefalnd", "ko2iblnd", "lnet_selftest")
# Linux's software RDMA drivers, RoCE and iWARP, and their modules.
RDMA_DRIVERS = {"rxe": "rdma_rxe", "siw": "siw"}


class Image:
    def __init__(self, lustre, efa_include, folder, build, file_system=False):
        self._lustre = lustre
        self._root = folder / "root"
        paths = [*lustre.glob("libcfs/**/*.ko"), *lustre.glob("lnet/**/*.ko")]
        built = {path.stem: path for path in paths}
        expect("lnet" in built, f"{lustre} has no lnet.ko: give a Lustre tree that has been built")
        self.release = call("modinfo", "-F", "vermagic", built["lnet"]).split()[0]
        self.kernel = Path(f"/boot/vmlinuz-{self.release}")
        expect(self.kernel.exists(), f"install Linux {self.release}, for which Lustre is built")
        self.has_efa = "kefalnd" in built
        expect(efa_include or not self.has_efa, "give --efa-include, the folder of efa_verbs.h")
        self._has_o2ib = "ko2iblnd" in built
        self._drivers = [name for name, module in RDMA_DRIVERS.items() if self._is_installed(module)]
        header = (lustre / "config.h").read_text()
        self.version = re.search(r'define PACKAGE_VERSION "(.*)"', header)[1]
        self.has_large_nids = [int(part) for part in self.version.split(".")[:2]] >= [2, 16]

        shutil.rmtree(self._root, ignore_errors=True)
        self._add_programs()
        self._add_daemon(build)
        if self._has_o2ib:
            self._add_rdma(build)
        ours = self._build_modules(folder / "modules", efa_include if self.has_efa else "")
        modules = [built[name] for name in LUSTRE_MODULES if name in built] + ours
        self.has_file_system = file_system and any(lustre.glob("lustre/*/osd_wbcfs.ko"))
        if self.has_file_system:
            modules += self._add_file_system()
        self._add_modules(modules)
        self.initrd = folder / "initrd"
        names = "\n".join(str(path.relative_to(self._root)) for path in self._root.rglob("*"))
        call("cpio", "-o", "-H", "newc", "-O", self.initrd, input=names, cwd=self._root)

    def require_o2ib(self, driver):
        if not self._has_o2ib:
            raise Skip("this Lustre tree has no ko2iblnd")
        if driver not in self._drivers:
            raise Skip(f"Linux {self.release} has no module {RDMA_DRIVERS[driver]}")

    def _is_installed(self, module):
        command = ["modinfo", "-k", self.release, module]
        return subprocess.run(command, capture_output=True).returncode == 0

    def _add(self, source, place):
        target = self._root / str(place).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)

    def _add_programs(self):
        for name in ("proc", "sys", "dev", "tmp", "usr/sbin"):
            (self._root / name).mkdir(parents=True)
        self._add(HERE / "init", "init")
        busybox = shutil.which("busybox")
        self._add(busybox, "bin/busybox")
        for name in set(call(busybox, "--list").split()) - {"busybox"}:
            (self._root / "bin" / name).symlink_to("busybox")
        # ksocklnd calls this helper for each interface, and logs an error if it is missing.
        (self._root / "usr/sbin/ksocklnd-config").write_text("#!/bin/sh\n")
        (self._root / "usr/sbin/ksocklnd-config").chmod(0o755)

        for name in ("lnetctl", "lst"):
            self._add_program(self._lustre / "lnet/utils/.libs" / name)

    def _add_program(self, program, place="bin", folders=()):
        """`folders` are more places where its libraries may be."""
        own = [self._lustre / name / ".libs" for name in ("lnet/utils/lnetconfig", "lustre/utils")]
        libraries = ":".join(map(str, [*own, *folders]))
        self._add(program, f"{place}/{program.name}")
        needed = call("ldd", program, env={**os.environ, "LD_LIBRARY_PATH": libraries})
        for arrow, library in re.findall(r"(=> )?(/\S+)", needed):
            self._add(library, f"lib/{Path(library).name}" if arrow else library)

    def _add_daemon(self, build):
        """Busybox's ip and setpriv are not enough for host_rows.py."""
        for name in ("dash", "ip", "setpriv"):
            self._add_program(Path(shutil.which(name)), "usr/bin")
        for name in (SERVER, CLIENT):
            program = GUEST_BUILD / name
            self._add_program(build / name, program.parent)
            (self._root / "usr/bin" / program.name).symlink_to(program)
        self._add(HERE.parents[1] / "systemd/efalnetd-netns", "usr/bin/efalnetd-netns")

    def _add_rdma(self, build):
        """libibverbs loads its providers at run time, so ldd does not list them."""
        self._add_program(Path(shutil.which("rdma")))
        if (build / DEVICE_TESTS).exists():
            self._add_program(build / DEVICE_TESTS, (GUEST_BUILD / DEVICE_TESTS).parent)
        for driver in self._drivers:
            providers = list(Path("/usr/lib").glob(f"*/libibverbs/lib{driver}-rdmav*.so"))
            expect(providers, f"install ibverbs-providers, for {driver}")
            self._add_program(providers[0], "lib")
            self._add(f"/etc/libibverbs.d/{driver}.driver", f"etc/libibverbs.d/{driver}.driver")

    def _add_file_system(self):
        """Returns its modules, but for the back ends that need a disk."""
        tools = self._lustre / "lustre/utils"
        for name in ("lctl", "lfs", "mount.lustre"):
            self._add_program(tools / ".libs" / name)
        self._add(tools / "mount_osd_wbcfs.so", "lustre/utils/mount_osd_wbcfs.so")
        for name in ("etc", "run", "sbin"):
            (self._root / name).mkdir(exist_ok=True)
        (self._root / "etc/mtab").symlink_to("/proc/mounts")
        (self._root / "sbin/modprobe").symlink_to("/bin/busybox")
        modules = self._lustre.glob("lustre/*/*.ko")
        return [path for path in modules if path.stem not in ("osd_zfs", "osd_ldiskfs")]

    def _build_modules(self, folder, efa_include):
        shutil.copytree(HERE / "modules", folder, dirs_exist_ok=True)
        call("make", "-C", f"/lib/modules/{self.release}/build", f"M={folder}",
             f"LUSTRE={self._lustre}", f"EFA_INCLUDE={efa_include}", "modules", timeout=600)
        return list(folder.glob("*.ko"))

    def _add_modules(self, modules):
        home = Path("/lib/modules", self.release)
        needed = {*HOST_MODULES, *(RDMA_DRIVERS[driver] for driver in self._drivers)}
        for module in modules:
            needed.update(filter(None, call("modinfo", "-F", "depends", module).strip().split(",")))
            self._add(module, home / module.name)
            call("strip", "--strip-debug", self._root / home.relative_to("/") / module.name)
        needed -= {module.stem for module in modules}
        steps = call("modprobe", "-S", self.release, "--show-depends", "-a", *needed)
        for path in re.findall(r"^insmod (\S+)", steps, re.MULTILINE):
            self._add(path, home / Path(path).name)
        for name in ("modules.order", "modules.builtin", "modules.builtin.modinfo"):
            self._add(home / name, home / name)
        call("depmod", "-b", self._root, self.release)
