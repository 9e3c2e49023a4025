"""The guests' kernel and initial file system, made from a built Lustre tree and this host."""

import os
import re
import shutil
from pathlib import Path

from common import call, expect

HERE = Path(__file__).resolve().parent
HOST_MODULES = ("virtio_pci", "virtio_net", "crc32_generic", "crc32c_generic")
LUSTRE_MODULES = ("libcfs", "lnet", "ksocklnd", "kefalnd", "lnet_selftest")


class Image:
    def __init__(self, lustre, efa_include, folder):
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
        header = (lustre / "config.h").read_text()
        self.version = re.search(r'define PACKAGE_VERSION "(.*)"', header)[1]
        self.has_large_nids = [int(part) for part in self.version.split(".")[:2]] >= [2, 16]

        shutil.rmtree(self._root, ignore_errors=True)
        self._add_programs()
        ours = self._build_modules(folder / "modules", efa_include if self.has_efa else "")
        self._add_modules([built[name] for name in LUSTRE_MODULES if name in built] + ours)
        self.initrd = folder / "initrd"
        names = "\n".join(str(path.relative_to(self._root)) for path in self._root.rglob("*"))
        call("cpio", "-o", "-H", "newc", "-O", self.initrd, input=names, cwd=self._root)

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

        tools = self._lustre / "lnet/utils"
        environment = {**os.environ, "LD_LIBRARY_PATH": str(tools / "lnetconfig/.libs")}
        for name in ("lnetctl", "lst"):
            self._add(tools / ".libs" / name, f"bin/{name}")
            needed = call("ldd", tools / ".libs" / name, env=environment)
            for arrow, library in re.findall(r"(=> )?(/\S+)", needed):
                self._add(library, f"lib/{Path(library).name}" if arrow else library)

    def _build_modules(self, folder, efa_include):
        shutil.copytree(HERE / "modules", folder, dirs_exist_ok=True)
        call("make", "-C", f"/lib/modules/{self.release}/build", f"M={folder}",
             f"LUSTRE={self._lustre}", f"EFA_INCLUDE={efa_include}", "modules", timeout=600)
        return list(folder.glob("*.ko"))

    def _add_modules(self, modules):
        home = Path("/lib/modules", self.release)
        needed = set(HOST_MODULES)
        for module in modules:
            needed.update(filter(None, call("modinfo", "-F", "depends", module).strip().split(",")))
            self._add(module, home / module.name)
        needed -= {module.stem for module in modules}
        steps = call("modprobe", "-S", self.release, "--show-depends", "-a", *needed)
        for path in re.findall(r"^insmod (\S+)", steps, re.MULTILINE):
            self._add(path, home / Path(path).name)
        for name in ("modules.order", "modules.builtin", "modules.builtin.modinfo"):
            self._add(home / name, home / name)
        call("depmod", "-b", self._root, self.release)
