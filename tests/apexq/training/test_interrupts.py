"""However a run is asked to end, and whatever becomes of its output, it saves."""

import os
import pty
import shlex
import signal
import subprocess

import pytest

from apexq.storage.run_folder import RunFolder
from tests.support.commands import APEXQ, metrics, wait_for
from tests.support.hosts import eventually

WORDS = [
    "CartPole-v1",
    "replay.warmup=200",
    "log_seconds=0.2",
    "stop.frames=1e9",
    "checkpoint.every_seconds=999",
]


def assert_saved(run):
    folder = RunFolder(run)
    assert folder.summary()["status"] == "interrupted"
    assert folder.checkpoints.latest().totals.updates == folder.summary()["updates"] > 0


@pytest.mark.parametrize(
    "words",
    [
        ["train", "runtime=serial"],
        pytest.param(["train", "runtime=ray"], marks=pytest.mark.slow),
        pytest.param(["sweep", "runtime=serial"], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_closed_terminal_saves(words, tmp_path):
    ours, theirs = pty.openpty()
    terminal = ["setsid", "--ctty", "env", "--default-signal=HUP"]  # the tests may run under nohup
    command = [*terminal, *APEXQ, words[0], *WORDS, words[1], "--out", tmp_path / "out"]
    process = subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    run = tmp_path / ("out" if words[0] == "train" else "out/CartPole-v1,seed=0")
    os.set_blocking(ours, False)

    def trained():
        subprocess.run(["cat"], stdin=ours, capture_output=True)  # a full terminal would hold the run up
        return any(line["updates"] for line in metrics(run))

    try:
        eventually(trained)
    finally:
        os.close(ours)
        os.killpg(process.pid, signal.SIGHUP)  # as a shell does when its terminal goes
    assert process.wait(60) == 129 and not RunFolder(run).in_use()
    assert_saved(run)


@pytest.mark.parametrize(
    ("number", "code"), [(None, 141), (signal.SIGINT, 130)], ids=["head", "Ctrl-C with tee"]
)
def test_a_closed_pipe_saves(number, code, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen([*APEXQ, "train", *WORDS, "runtime=serial", "--out", tmp_path], **pipes)
    wait_for(process, tmp_path, lambda line: line["updates"])
    if number:
        process.send_signal(number)
    process.stdout.close()
    assert process.wait(60) == code
    assert_saved(tmp_path)


def test_under_nohup_with_a_full_log_a_run_goes_on(tmp_path):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        process = subprocess.Popen(
            ["nohup", *APEXQ, "train", *WORDS, "runtime=serial", "--out", tmp_path], stdout=full
        )
    try:
        wait_for(process, tmp_path, lambda line: line["updates"])
        process.send_signal(signal.SIGHUP)
        later = metrics(tmp_path)[-1]["seconds"] + 1
        wait_for(process, tmp_path, lambda line: line["seconds"] > later and "evaluation" not in line)
    finally:
        process.send_signal(signal.SIGUSR1)
    assert process.wait(60) == 128 + signal.SIGUSR1
    assert_saved(tmp_path)


def test_the_last_line_after_ctrl_c_can_be_pasted(tmp_path):
    name = "-my run's; é"
    command = [*APEXQ, "train", *WORDS, "runtime=serial", f"--out={name}"]
    process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    wait_for(process, tmp_path / name, bool)
    process.send_signal(signal.SIGINT)
    pasted = process.communicate()[0].splitlines()[-1]
    assert shlex.split(pasted)[-2:] == ["resume", f"./{name}"]
    done = subprocess.run(f"{pasted} --help", shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("Usage: apexq resume")
