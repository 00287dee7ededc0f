"""Hosts that are namespaces of this machine. Nothing in them can reach anything but each other."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import execute, start, wait_until


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")
    if execute("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "true").returncode != 0:
        pytest.skip("this user cannot make namespaces")


class Host:
    """It has its own name, processes, network and TMPDIR, and mounts the shared folder at `folder`."""

    def __init__(self, name, root):
        self.name, self.folder, self.local = name, root / "mount", root / "local"
        for path in (self.folder, self.local, root / "shared"):
            path.mkdir(exist_ok=True)
        (root / "hosts").write_text("127.0.0.1 localhost\n10.0.0.1 node-a\n10.0.0.2 node-b\n")
        self.keeper = start("unshare", "-nmup", "--fork", "--kill-child", "--mount-proc", "sleep", "600")
        children = Path(f"/proc/{self.keeper.pid}/task/{self.keeper.pid}/children")
        self.init = int(wait_until(children.read_text))
        wait_until(lambda: Path(f"/proc/{self.init}/comm").read_text() == "sleep\n")
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")
        self.run("mount", "--bind", root / "hosts", "/etc/hosts")
        self.run("mount", "--bind", root / "shared", self.folder)
        self.run("mount", "-t", "tmpfs", "local", self.local)
        self.started = []

    def inside(self, *command):
        return ["nsenter", "-t", self.init, "-n", "-m", "-u", "-p", "--", *command]

    def run(self, *command, **variables):
        result = execute(*self.inside(*command), **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, *command, log, **variables):
        script = ["sh", "-c", 'exec "$@" >>"$0" 2>&1', log, *command]
        log.touch()
        self.started.append(start(*self.inside(*script), **{"TMPDIR": self.local, **variables}))
        return self.started[-1]

    def cut_off(self):
        self.run("ip", "link", "set", "link0", "down")
        self.run("umount", "--lazy", self.folder)

    def power_off(self):
        if self.keeper.poll() is None:
            os.kill(self.init, signal.SIGKILL)
        for process in (self.keeper, *self.started):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=30)


@contextlib.contextmanager
def hosts(root, *names):
    require("ip", "nsenter")
    with contextlib.ExitStack() as stack:
        made = []
        for name in names:
            made.append(Host(name, root))
            stack.callback(made[-1].power_off)
        if len(made) == 2:
            peer = ["peer", "name", "link0", "netns", made[1].init]
            linked = execute("nsenter", "-t", made[0].init, "-n", "ip", "link", "add", "link0", "type", "veth", *peer)
            assert linked.returncode == 0, linked.stderr
            for number, host in enumerate(made, 1):
                host.run("ip", "address", "add", f"10.0.0.{number}/24", "dev", "link0")
                host.run("ip", "link", "set", "link0", "up")
        yield made
