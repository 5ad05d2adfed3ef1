"""Real processes are killed, stopped and broken."""

import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import apexq
from apexq.runtime.system import Snapshot
from apexq.settings import values as settings
from apexq.settings.machine import this_machine
from apexq.storage.checkpoints import Checkpoint
from apexq.storage.run_folder import RunFolder
from apexq.training import driver
from apexq.training.watchdog import Watchdog
from apexq_core.messages import ActorStats, LearnerStats, ReplayStats
from learner.learner import make_learner
from tests.support.commands import APEXQ, SMALL, alive, metrics, wait_for
from tests.support.hosts import ROOT, eventually
from tests.support.live import LiveRun
from tests.support.runs import CORRIDOR, q_error, run
from tests.support.toys import BrokenTask, CorridorTask, ScriptedTask, tiny


@pytest.mark.usefixtures("cluster")
class TestOneRunSurvivesEveryRole:
    @pytest.fixture(scope="class")
    @staticmethod
    def live(tmp_path_factory):
        changes = {"runtime": "ray", "actors.count": 2, "log_seconds": 0.1}
        changes |= {"checkpoint.every_seconds": 1, "recovery.hang_seconds": 4, "actors.epsilon": 0.9}
        config = tiny(CORRIDOR | changes | {"actors.ladder_exponent": 1})
        with pytest.MonkeyPatch.context() as patch:
            live = LiveRun(config, tmp_path_factory.mktemp("live") / "run", patch)
            live.until(lambda now: now["actors"] == 2 and now["replay_size"] > 1500 and now["eval_score"])
            eventually(lambda: live.folder.checkpoints.latest().totals.env_steps > 2000)
            yield live
            live.finish()

    @pytest.mark.parametrize("fault", ["killed", "frozen", "stuck in its game"])
    def test_an_actor_comes_back_with_a_new_seed_its_epsilons_and_current_weights(self, live, fault):
        def look(host):
            actor = host._actor
            return actor.epsilons.tolist(), next(actor._groups).games.seeds, actor.version

        def stick(host):
            next(host._actor._groups).games.recv = threading.Event().wait

        before = live.until(lambda now: now["actors"] == 2)
        others = [live.process(role) for role in ("actor-0", "learner", "replay")]
        process, (epsilons, seeds, version) = live.process("actor-1"), live.inside("actor-1", look)
        if fault == "stuck in its game":
            live.inside("actor-1", stick)
        else:
            process.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        lost = live.until(lambda now: now["restarts"] > before["restarts"])
        back = live.until(lambda now: now["actors"] == 2)
        assert (lost["actors"], back["restarts"]) == (1, before["restarts"] + 1)
        assert back["updates"] > lost["updates"] and len(alive(others)) == 3 and not alive([process])
        eventually(lambda: live.inside("actor-1", look)[2])
        new_epsilons, new_seeds, new_version = live.inside("actor-1", look)
        assert new_epsilons == epsilons and len(set(epsilons)) == 8
        assert not set(seeds) & set(new_seeds) and new_version.update > version.update

    @pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
    def test_the_replay_comes_back_full(self, live, number):
        before, others = live.until(bool), [live.process(role) for role in ("actor-0", "learner")]
        live.process("replay").send_signal(number)
        lost = live.until(lambda now: now["restarts"] > before["restarts"])
        live.until(lambda now: now["updates"] > lost["updates"] + 100)
        later = [line for line in list(live.folder.metrics) if line["seconds"] >= before["seconds"]]
        assert min(line["replay_size"] for line in later) > 1000 and len(alive(others)) == 2

    def test_the_learner_comes_back_with_its_weights_and_actors_follow_it(self, live):
        before, version = live.until(bool), live.inside("actor-0", lambda host: host._actor.version)
        live.process("learner").kill()
        lost = live.until(lambda now: now["restarts"] > before["restarts"])
        live.until(lambda now: now["updates"] > lost["updates"])
        assert live.inside(
            "learner", lambda host: host._learner._descent.optimizer.state["step"][0].item()
        ) > (before["updates"] / 2)
        eventually(lambda: live.inside("actor-0", lambda host: host._actor.version)[0] != version.incarnation)

    def test_the_evaluator_comes_back(self, live):
        before = live.until(bool)
        live.process("evaluator").kill()
        lost = live.until(lambda now: now["restarts"] > before["restarts"])
        after = live.until(lambda now: now["evaluation"]["updates"] > lost["updates"])
        assert after["restarts"] == before["restarts"] + 1

    def test_it_has_learned_the_exact_q_table_and_counted_nothing_twice(self, live):
        before, version = live.until(bool), live.inside("actor-0", lambda host: host._actor.version)
        live.process("weights").kill()
        lost = live.until(lambda now: now["restarts"] > before["restarts"] and now["updates"] > 2000)
        eventually(
            lambda: (
                live.inside("actor-0", lambda host: host._actor.version).update
                > lost["updates"]
                > version.update
            )
        )
        summary, lines = live.finish(), list(live.folder.metrics)
        assert q_error(live.config, live.folder.path) < 0.03
        assert summary["replay_ratio"] == pytest.approx(4, rel=0.05)
        for key in ("frames", "updates", "samples", "episodes"):
            assert [line[key] for line in lines] == sorted(line[key] for line in lines)
        log = (live.folder.path / "run.log").read_text()
        assert log.count("restarting it") == summary["restarts"] > 0


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(
    ("task", "changes", "cause"),
    [
        (BrokenTask([lambda _: 1 / 0]), {}, "actor-0 failed: ZeroDivisionError"),
        (BrokenTask([lambda _: os.abort()]), {}, "actor-0 was lost"),
        (CorridorTask(), {"learner.lr": 1e30}, "learner failed: .* not finite"),
    ],
    ids=["an environment raises", "an environment crashes", "the loss is NaN"],
)
def test_a_fault_that_returns_fails_the_run_after_bounded_retries(task, changes, cause, tmp_path):
    changes = changes | {"runtime": "ray", "recovery.retries": 1, "checkpoint.every_seconds": 0.01}
    config = tiny(changes | {"eval.time_share": 0})
    folder = RunFolder.create(tmp_path, config)
    folder.checkpoints.save(Checkpoint(make_learner(config, task.spec).state(), settings=settings.of(config)))
    with pytest.raises(apexq.RunError, match=cause):
        driver.run(config, task, folder, this_machine(), quiet=True)
    assert (folder.summary()["status"], folder.summary()["restarts"]) == ("failed", 1)
    saved = folder.checkpoints.latest()
    assert all(np.isfinite(array).all() for array in saved.learner.arrays.values())


@pytest.mark.usefixtures("cluster")
def test_a_run_whose_actors_fit_nowhere_says_so_and_fails(tmp_path):
    with pytest.raises(apexq.RunError, match="the learner waits for the actors, and none has started"):
        run(
            tiny({"runtime": "ray", "actors.threads": 3, "recovery.stall_seconds": 30}),
            CorridorTask(),
            tmp_path,
        )
    assert (tmp_path / "run.log").read_text().count("no progress for") > 5


@pytest.mark.parametrize(
    ("ratio", "inserting", "training", "behind", "cause"),
    [
        (2, False, False, True, "the actors wait for the learner"),
        (2, False, False, False, "the learner waits for the actors"),
        (None, True, False, False, "the learner makes no update"),
        (None, False, True, False, "the learner waits for the actors"),
        (2, True, False, False, None),
        (2, False, True, True, None),
    ],
)
def test_the_watchdog_knows_who_waits_for_whom(ratio, inserting, training, behind, cause):
    config, notices = tiny({"replay.ratio": ratio, "recovery.stall_seconds": 0.3}), []
    with Watchdog(config, notices.append, pytest.fail) as watchdog:
        try:
            for count in itertools.takewhile(lambda _: watchdog._tick < 400, itertools.count(1)):
                replay = ReplayStats(warm=True, learner_behind=behind, inserted=count * inserting)
                watchdog.see(Snapshot([ActorStats()], replay=replay, learner=LearnerStats(count * training)))
                time.sleep(1e-3)
        except apexq.RunError as error:
            assert cause in str(error) and cause in notices[-1]
        else:
            assert cause is None


@pytest.mark.slow
def test_a_serial_run_that_hangs_says_where_and_exits(tmp_path):
    program = (
        "import pathlib, sys, time; from tests.support.runs import run\n"
        "from tests.support.toys import BrokenTask, tiny\n"
        "def frozen_game(_): time.sleep(1000)\n"
        "run(tiny({'recovery.stall_seconds': 3}), BrokenTask([frozen_game]), pathlib.Path(sys.argv[1]))"
    )
    done = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "is in frozen_game" in done.stderr.splitlines()[-1]
    assert RunFolder(tmp_path).summary()["status"] == "failed"


def test_frames_that_compress_badly_are_evicted_early_with_one_notice(tmp_path, capsys):
    changes = {"replay.max_bytes": 200_000, "learner.decode": "sampling", "stop.frames": 4000}
    summary = run(tiny(changes), ScriptedTask([0] * 50), tmp_path)
    assert 150_000 < summary["replay_bytes"] < 205_000 and summary["replay_size"] < 70
    assert summary["evicted_early"] > 800 and summary["updates"] > 200
    assert capsys.readouterr().err.count("replay.max_bytes=200_000") == 1


@pytest.mark.slow
def test_a_driver_killed_in_mid_save_leaves_no_process_and_its_resume_survives_sigterm_to_all(tmp_path):
    path = tmp_path / "run"
    folder = RunFolder(path)
    process = psutil.Popen([*APEXQ, "train", "pong", "--out", path, *SMALL, "checkpoint.every_seconds=0.5"])
    try:
        wait_for(process, path, lambda line: line["updates"] > 100 and line["eval_score"] is not None)
        second = subprocess.run([*APEXQ, "resume", path], capture_output=True, text=True)
        family = process.children(recursive=True)
        while not any(folder.checkpoints.path.glob(".update-*.partial")):
            assert process.poll() is None
    finally:
        process.kill()
    assert (second.returncode, "in use" in second.stderr) == (2, True)
    eventually(lambda: not alive(family), 30)
    last, saved = metrics(path)[-1], folder.checkpoints.latest().totals
    assert saved.updates > 0 and saved.seconds > last["seconds"] - 5

    process = psutil.Popen([*APEXQ, "resume", path, "checkpoint.every_seconds=1000"])
    try:
        wait_for(process, path, lambda line: line["updates"] > last["updates"] + 50)
    finally:
        family = [*process.children(recursive=True), process]
        for member in family:
            member.terminate()
    assert process.wait(30) == 143 and not alive(family)
    summary, checkpoint = folder.summary(), folder.checkpoints.latest()
    assert (summary["status"], summary["restarts"]) == ("interrupted", 0)
    assert (checkpoint.totals.updates, checkpoint.totals.env_steps) == (
        summary["updates"],
        summary["env_steps"],
    )
    assert checkpoint.replay.cut.td_error.size >= summary["replay_size"]
    assert [line["frames"] for line in metrics(path)] == sorted(line["frames"] for line in metrics(path))


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_last_checkpoint_stays_whole(tmp_path):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=24m small disk"
    if subprocess.run([*private, mount], cwd=tmp_path).returncode:
        pytest.skip("needs a mount namespace")
    words = ["train", "pong", "--out", "disk/run", "runtime=serial", "checkpoint.every_seconds=0.5", *SMALL]
    script = f"{mount}; {shlex.join([*APEXQ, *words])}; code=$?; cp -r disk/run run; exit $code"
    done = subprocess.run([*private, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "No space left on device" in done.stderr and "is intact" in done.stderr
    folder = RunFolder(tmp_path / "run")
    assert json.loads((folder.path / "summary.json").read_text())["status"] == "failed"
    checkpoint = folder.checkpoints.latest()
    assert folder.checkpoints.files()[-1].name == f"update-{checkpoint.totals.updates:012d}.safetensors"
    assert all(map(folder.checkpoints.segment, checkpoint.replay.segments))
    assert not list(folder.path.rglob("*.partial"))
