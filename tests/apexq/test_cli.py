"""The `apexq` command, run as users run it."""

import ipaddress
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile

import psutil
import pytest

from apexq.storage.run_folder import RunFolder
from tests.support.browser import watch_a_curve_grow
from tests.support.commands import APEXQ, SMALL, alive, apexq, metrics, wait_for
from tests.support.hosts import ROOT

KEYS = {"seconds", "frames", "env_steps", "updates", "samples", "replay_size", "actors"}


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


@pytest.mark.parametrize("launch", ["command", "python"])
@pytest.mark.slow
def test_a_local_run_stays_on_this_machine_and_ctrl_c_saves_and_leaves_nothing(launch, tmp_path):
    """Also from a folder with a learner.py, and from a program that imported Ray first and is watched."""
    (tmp_path / "learner.py").write_text("raise SystemExit('the wrong learner')")
    run, words = tmp_path / "run", [*SMALL, "actors.count=2", f"dashboard={launch == 'python'}"]
    program = APEXQ if launch == "command" else [sys.executable, "-c", "import ray, apexq.__main__"]
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # would get any HTTP request for the outside
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environ = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(("RAY_", "NO_PROXY"))
        }
        environ |= {
            "HOME": str(tmp_path),
            "http_proxy": url,
            "https_proxy": url,
        }
        process = psutil.Popen(
            [*program, "train", "pong", "--out", run, *words],
            cwd=tmp_path,
            env=environ,
            start_new_session=True,
            stdout=(tmp_path / "output").open("w"),
        )
        try:
            wait_for(process, run, lambda line: line["eval_score"] is not None)
            if launch == "python":
                shown = apexq("status", run, cwd=tmp_path).stdout
                address = re.search(r"^dashboard +(\S+)$", shown, re.MULTILINE)[1]
                assert f"Ray dashboard: {address} " in (tmp_path / "output").read_text()
                if shutil.which("chromium"):
                    watch_a_curve_grow(address, (tmp_path / ".ray/auth_token").read_text(), "run")
            family = [process, *process.children(recursive=True)]
            sockets = [
                each for each in psutil.net_connections() if each.pid in {member.pid for member in family}
            ]
        finally:
            os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()

    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 5
    assert all(is_loopback(end) for each in sockets for end in (each.laddr, each.raddr) if end)
    assert alive(family) == []
    assert (tmp_path / ".ray/auth_token").exists()
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["status"], summary["actors"]) == ("interrupted", 2)
    assert (run / f"checkpoints/update-{summary['updates']:012d}.safetensors").exists()


def test_train_then_eval(tmp_path):
    done = apexq("train", "Pong", "runtime=serial", "stop.frames=2e3", *SMALL, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout and "| bottleneck " in done.stdout
    (run,) = (tmp_path / "runs").iterdir()
    lines, summary = metrics(run), json.loads((run / "summary.json").read_text())
    assert all(line.keys() >= KEYS and line["frames"] == 4 * line["env_steps"] for line in lines)
    assert lines[-1].items() <= summary.items()
    assert summary["frames"] >= 2000 and summary["samples"] == 128 * summary["updates"] > 0
    assert b"eval_score" in next(run.glob("events.out.tfevents.*")).read_bytes()

    result = json.loads(
        apexq("eval", run, "--episodes", "3", "--json", "env.sticky_actions=0.25", cwd=tmp_path).stdout
    )
    assert result["mean"] == pytest.approx(sum(result["scores"]) / 3)
    assert result["human_normalized"] == pytest.approx((result["mean"] + 20.7) / (14.6 + 20.7))
    assert result["protocol"]["sticky_actions"] == 0.25
    assert list(RunFolder(run).evaluations.read().values()) == [result]


@pytest.mark.slow
def test_a_terminal_gets_a_live_table_and_sigterm_saves(tmp_path):
    ours, theirs = pty.openpty()
    words = ["train", "pong", "--out", "[bold]run", "runtime=serial", *SMALL]
    process = subprocess.Popen(
        [*APEXQ, *words], cwd=tmp_path, stdout=theirs, env=os.environ | {"TERM": "xterm"}
    )
    shown = b""
    while shown.count(b"bottleneck") < 4:
        shown += os.read(ours, 4096)
    process.terminate()
    assert process.wait(60) == 143
    assert b"\x1b[1A" in shown and b"in [bold]run" in shown  # the cursor goes back up; the name stays text
    assert list((tmp_path / "[bold]run/checkpoints").glob("update-*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train pnog", "did you mean pong?"),
        ("train seed=1", "name the game"),
        ("train pong --preset fsat", "did you mean fast?"),
        ("train pong --config missing.yaml", "cannot read missing.yaml"),
        ("train pong --outt x", "--out"),
        ("train pong --out taken", "taken already exists"),
        ("train pong --out taken/notes/run", "cannot create"),
        ("train pong --address 127.0.0.1:1", "cannot join Ray"),
        ("train pong replay.capacity=1e12", "GB of memory"),
        ("sweep pong --out s --seeds 0-99999", "100,000 runs; the most is 10,000"),
        ("report taken", "give --out FILE or --figures FOLDER"),
        ("eval taken", "not a run folder"),
        (f"eval {ROOT}/tests/data/run_format_1 --episodes 0", "greater than or equal to 1"),
        (f"eval {ROOT}/tests/data/run_format_1 learner.lr=1", "no part in an evaluation"),
    ],
)
def test_a_mistake_exits_2_with_one_line_and_writes_nothing(words, cause, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes").write_text("mine")
    done = apexq(*words.split(), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file()) == ["notes"]
    assert (tmp_path / "taken/notes").read_text() == "mine"


def test_config_loads_neither_torch_nor_ray(tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *APEXQ[1:], "config"], capture_output=True, text=True
    )
    assert "capacity:" in done.stdout
    assert not {"torch", "ray"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_a_program_that_uses_its_own_learner_module_is_told_so(tmp_path):
    (tmp_path / "learner.py").touch()
    program = "import learner, apexq; apexq.train('pong')"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "learner.py hides apexq's package 'learner'" in done.stderr


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    program = (
        "import apexq, learner; print(apexq.__file__, learner.__file__);"
        "print(apexq.config(preset='dqn').learner.batch_size);"
        f"run = '{ROOT}/tests/data/run_format_1'; apexq.report(run, 'report.html');"
        "print(apexq.evaluate(run, episodes=1, keep=False)['human_normalized'] is None)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == [
        f"{tmp_path}/apexq/__init__.py",
        f"{tmp_path}/learner/__init__.py",
        "32",
        "False",
    ]


def test_native_windows_is_sent_to_wsl():
    program = "import sys, tempfile; sys.platform = 'win32'; import apexq.__main__"
    done = subprocess.run([sys.executable, "-c", program, "train", "pong"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "use WSL" in done.stderr
