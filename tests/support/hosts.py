"""Test hosts on one machine. Each has its own network, processes, mounts and name. None has a route out.

They need root, iproute2 and util-linux. When a host's first process is killed, all of its processes end.
"""

import json
import shlex
import shutil
import site
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
HOME = "/run/home"
SHARED = "/run/shared"
ON_PATH = f"export PATH={HOME}/.apexq/env/bin:$PATH PYTHONPATH={shlex.quote(str(ROOT))}\n"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
REAPER = (
    "import os, signal, time; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); os.read(0, 1)"
)


def lacking(*programs):
    """Why test hosts with these programs cannot be made here, if they cannot."""
    if missing := [
        each
        for each in ("ip", "nsenter", "unshare", *programs)
        if not (shutil.which(each, path=PATH) or shutil.which(each))
    ]:
        return f"needs {', '.join(missing)}"
    allowed = subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount", "true"], env={"PATH": PATH})
    return "needs root, to make namespaces" if allowed.returncode else None


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


def need(*programs):
    if reason := lacking(*programs):
        pytest.skip(reason)


def watcher(host, command, **options):
    def until(condition):
        def met():
            text = host.run(f"{command} --json", check=False, **options)
            return text and condition(now := json.loads(text)) and now

        return eventually(met, 400)

    return until


def serve_ssh(node, laptop):
    (node.home / "keys").write_bytes((laptop.home / ".ssh/apexq.pub").read_bytes())
    options = f"-o UsePAM=no -o StrictModes=no -o AuthorizedKeysFile={HOME}/keys"
    node.run(f"ssh-keygen -q -N '' -t ed25519 -f ~/id; /usr/sbin/sshd -f /dev/null -h ~/id {options}")


class Host:
    def __init__(self, name, folder):
        self.name, self.home, self.folder = name, folder / name / "home", folder / name
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        namespaces = ["--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}  # it ends with us, as its input closes
        self._holder = subprocess.Popen(["unshare", *namespaces, sys.executable, "-c", REAPER], **pipes)
        self._holder.stdout.readline()
        self.pid = psutil.Process(self._holder.pid).children()[0].pid
        self.run(f"hostname {name}; ip link set lo up")

    def start(self, script, **options):
        enter = ["nsenter", "-t", str(self.pid), "--net", "--pid", "--mount", "--uts"]
        script = f"set -e; cd {shlex.quote(str(ROOT))}; [ ! -e ~/.bashrc ] || . ~/.bashrc; {script}"
        environ = {"HOME": HOME, "PATH": PATH, "LANG": "C.UTF-8"} | options.pop("env", {})
        return subprocess.Popen(
            [*enter, "bash", "-c", script], env=environ, stdin=subprocess.DEVNULL, **options
        )

    def run(self, script, check=True, **options):
        """Its output, or None if it failed without `check`."""
        process = self.start(script, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        output, errors = process.communicate(timeout=240)
        assert not (check and process.returncode), f"{self.name}: {script}\n{output}\n{errors}"
        return None if process.returncode else output

    def close(self):
        self._holder.stdin.close()
        self._holder.wait()


class Network(ExitStack):
    """Hosts on one bridge. Each has its own HOME and /tmp, and Python where deploy/install.sh puts it.

    All see the folder `shared` as SHARED.
    """

    def __init__(self, folder, names, aliases=()):
        """`aliases` are further names of the first host."""
        super().__init__()
        self.addresses = {name: f"192.0.2.{number}" for number, name in enumerate(names, 10)}
        self.hosts, self.shared = {}, folder / "shared"
        self.shared.mkdir()
        lines = [f"{address} {name}" for name, address in self.addresses.items()]
        (folder / "hosts").write_text(
            "\n".join(["127.0.0.1 localhost", " ".join([lines[0], *aliases]), *lines[1:], ""])
        )
        users = Path("/etc/passwd").read_text().splitlines()[1:]
        (folder / "passwd").write_text("\n".join([f"root:*:0:0::{HOME}:/bin/bash", *users, ""]))
        self.switch = Host("switch", folder)
        self.callback(self.switch.close)
        self.switch.run("ip link add lan type bridge; ip link set lan up")
        for name in names:
            self._add(name, folder)

    def set_link(self, name, state):
        self.switch.run(f"ip link set to-{name} {state}")

    def replace(self, name, keep_disk=False):
        """Cut the host's power, and start another at its address."""
        (host := self.hosts[name]).close()
        self.switch.run(f"ip link delete to-{name}", check=False)
        shutil.rmtree(host.folder / "tmp" if keep_disk else host.folder)
        self._add(name, host.folder.parent)
        for other in self.hosts.values():
            other.run("ip neighbour flush all")
        return self.hosts[name]

    def _add(self, name, folder):
        host = self.hosts[name] = Host(name, folder)
        self.callback(host.close)
        pair = f"to-{name} netns {self.switch.pid} type veth peer eth0 netns {host.pid}"
        subprocess.run(["ip", "link", "add", *pair.split()], env={"PATH": PATH}, check=True)
        self.switch.run(f"ip link set to-{name} master lan up")
        if not (host.home / ".apexq").exists():
            _python_environment(host.home / ".apexq/env")
        own, shared = shlex.quote(str(host.folder)), shlex.quote(str(folder))
        needed = [
            Path(each) for each in (ROOT, sys.prefix, sys.base_prefix) if Path(each).is_relative_to("/tmp")
        ]
        host.run(
            f"ip address add {self.addresses[name]}/24 dev eth0; ip link set eth0 up;"
            f"mount --bind {shared}/hosts /etc/hosts; mount --bind {shared}/passwd /etc/passwd;"
            "mount -t tmpfs shm /dev/shm; mount -t tmpfs -o mode=755 run /run;"
            f"mkdir {HOME} {SHARED} /run/sshd {own}/tmp; mount --bind {own}/home {HOME};"
            f"mount --bind {shared}/shared {SHARED};"
            + "".join(f"mkdir -p {own}{path}; mount --bind {path} {own}{path};" for path in needed)
            + f"mount --rbind {own}/tmp /tmp"
        )


def _python_environment(path):
    """Sees the packages that are installed here, so that installing apexq into it needs no network."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    (packages,) = path.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    for name, module, function in (("ray", "ray.scripts.scripts", "main"), ("apexq", "apexq.cli", "main")):
        script = path / "bin" / name
        script.write_text(f"#!{HOME}/.apexq/env/bin/python\nfrom {module} import {function}\n{function}()\n")
        script.chmod(0o755)
    for name in ("redis-server", "prometheus"):
        if program := shutil.which(name):
            (path / "bin" / name).symlink_to(program)


def grafana_queries(on_policy=True):
    board = json.loads((ROOT / "deploy/grafana/dashboards/apexq.json").read_text())
    panels = [panel for panel in board["panels"] if on_policy or not panel["title"].startswith("PPO")]
    return [target["expr"].replace("$run", ".*") for panel in panels for target in panel["targets"]]
