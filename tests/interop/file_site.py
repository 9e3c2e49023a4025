"""A server and a kernel client in guests, and the daemons through which efalnetfs reads."""

import json
import shlex
import subprocess
from contextlib import contextmanager

from common import expect, stop, wait_for
from daemon import Daemon
from file_server import MGS, TOOL, FileImage, Server
from guest import Guest, Network, ipv4
from setups import Setup, start_kernel

CLIENT = 2
SOURCE = f"{MGS}:/rig"
PATIENCE = 1800
# Those of the kernel's client, each before those that it uses.
MODULES = "lustre mdc lmv lov osc mgc fid fld ptlrpc"


def config(nets, **more):
    """`nets` gives each network's host number."""
    return {
        "net": [
            {"net type": net,
             "local NI(s)": [{"interfaces": {"0": "soft:" * (net == "efa") + ipv4(number)}}]}
            for net, number in nets.items()
        ],
        "efalnetd": {"workers": 1, "tcp_fallback": False},
        **more,
    }


DAEMONS = {
    "tcp": config({"tcp": 254}),
    "efa": config({"tcp": 253, "efa": 253}),
    "router": config({"tcp": 252, "tcp1": 251}, routing={"enable": 1}),
    "routed": config({"tcp1": 250}, route=[{"net": "tcp", "gateway": f"{ipv4(251)}@tcp1"}]),
}
SERVER_COMMANDS = ["udsp add --src efa --priority 0", f"route add --net tcp1 --gateway {ipv4(252)}@tcp"]


def in_mount(line):
    """Busybox's shell would prefer its own programs."""
    return f"env PATH=/usr/bin:/bin /usr/bin/dash -c {shlex.quote(f'cd /mnt && {line}')}"


class FileSite:
    def __init__(self, arguments, work, folder, cleanup):
        self.arguments, self.folder, self._cleanup = arguments, folder, cleanup
        self.image = FileImage(arguments, work)
        self.network = Network("files", cleanup)
        for number in range(250, 254):
            self.network.add_address(number)
        self.daemons = {name: self._start_daemon(name) for name in DAEMONS}
        self.server = Server(self.image, self.network, work / "disk", folder, cleanup, SERVER_COMMANDS)
        self.guest = Guest(self.image, self.network, CLIENT, folder, cleanup)
        self.guest.patience = PATIENCE
        self.client = start_kernel(self.guest, CLIENT, Setup(("tcp",)), ("tcp",), [])
        self.client.restart()
        self.guest.share_folder()
        self.client.run("modprobe fuse && mkdir -p /mnt")
        self.mount_kernel()
        self.server.kernel.complaints()

    def _start_daemon(self, name):
        home = self.folder / name
        home.mkdir()
        (home / "efalnetd.yaml").write_text(json.dumps(DAEMONS[name]))
        daemon = Daemon(self.arguments.build, home / "efalnetd.yaml", home, self.network.prefix)
        self._cleanup.callback(daemon.stop)
        daemon.start()
        return daemon

    def mount_kernel(self):
        """With noatime, the kernel's reads leave the attributes as they are."""
        self.client.run(f"modprobe -a {MODULES} && mount.lustre -o noatime {SOURCE} /mnt && lfs df /mnt")

    def forget(self):
        """Make the kernel's client write what it holds, and drop its locks and caches."""
        self.client.run("lctl set_param -n 'ldlm.namespaces.*.lru_size=clear'"
                        " && echo 3 >/proc/sys/vm/drop_caches")

    def kernel(self, line):
        """Run a short line at the root of the kernel client's mount."""
        return self.client.run(in_mount(line))

    def kernel_bytes(self, line):
        """The same, for a line that may take long or print anything."""
        output, log = self.folder / "kernel.out", self.folder / "kernel.log"
        process = self.guest.spawn(
            f"{in_mount(line)} >{shlex.quote(str(output))} 2>{shlex.quote(str(log))}")
        expect(process.wait(PATIENCE) == 0, f"on the kernel, {line}: {log.read_text(errors='replace')}")
        return output.read_bytes()

    def make(self, name, *lines):
        """Make a directory, and run the lines in it."""
        self.kernel_bytes(f"rm -rf {name} && lfs mkdir -i 0 {name}")
        for line in lines:
            self.kernel_bytes(f"cd {name} && {line}")

    def make_once(self, name, *lines):
        """For a directory that no row changes. It stays on the disk for later runs."""
        if self.client.attempt(f"test -e /mnt/{name}.made")[0]:
            self.make(name, *lines)
            self.forget()
            self.server.commit()  # ZFS counts a file's blocks only then
            self.kernel(f": >{name}.made")
            self.forget()

    def command(self, node, *words):
        socket = self.daemons[node].folder / "socket"
        return [self.arguments.build / TOOL, "--socket", socket, *map(str, words)]

    def attempt(self, node, *words):
        return subprocess.run(self.command(node, *words), capture_output=True, timeout=PATIENCE)

    def run(self, node, *words):
        done = self.attempt(node, *words)
        expect(done.returncode == 0, done.stderr.decode(errors="replace").strip())
        return done.stdout

    @contextmanager
    def mounted(self, node, path, *options):
        point, log = self.folder / "mnt", self.folder / "mount.log"
        point.mkdir(exist_ok=True)
        with log.open("wb") as errors:
            words = self.command(node, *options, "mount", f"{SOURCE}/{path}", point)
            process = subprocess.Popen(words, stderr=errors)

        def is_mounted():
            expect(process.poll() is None, log.read_text())
            return "mounted" in log.read_text()

        try:
            wait_for("the mount", is_mounted, 60)
            yield point
        finally:
            status = stop(process)
        expect(status == 0 and not point.is_mount(), f"the mount ended with status {status}")
