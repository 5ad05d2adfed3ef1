"""`status`, `scale` and `doctor`, through the run folder and through a real Redis."""

import json
import shutil
import socket
import subprocess

import pytest

import apexq
from apexq.monitoring import boards
from apexq.monitoring.scaling import advice
from apexq.settings import values as settings
from tests.support import commands
from tests.support.hosts import ROOT, eventually
from tests.support.live import LiveRun
from tests.support.runs import CORRIDOR
from tests.support.toys import tiny

PASSWORD = "hunter2-c0ffee"


class Server:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.bare_url, self.url = (f"redis://{login}127.0.0.1:{self.port}" for login in ("", f":{PASSWORD}@"))
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen(["redis-server", *options], stdout=subprocess.PIPE)
        assert any(b"Ready to accept" in line for line in self.process.stdout)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis():
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    server = Server()
    yield server
    server.kill()


def answer(*arguments, **options):
    try:
        return apexq.status(*arguments, **options)
    except apexq.InputError:
        return None


@pytest.mark.usefixtures("cluster")
def test_a_run_is_watched_and_scaled_through_both_boards_and_outlives_redis(redis, tmp_path, monkeypatch):
    path = tmp_path / "my run"
    changes = {"runtime": "ray", "redis_url": redis.url, "log_seconds": 0.1, "eval.time_share": 0}
    live = LiveRun(tiny(CORRIDOR | changes | {"actors.epsilon": 0.5}), path, monkeypatch)

    def epsilons(index):
        return live.inside(f"actor-{index}", lambda host: host._actor.epsilons.tolist())

    try:
        live.until(lambda now: now["updates"])
        now = eventually(lambda: answer("my run", redis_url=redis.url))
        assert (now["status"], now["run"], now["shown"]["actors"]) == ("running", str(path), "1 of 1")

        assert apexq.scale("my run", 2, redis_url=redis.url)["actors_wanted"] == 2
        live.until(lambda now: now["actors"] == 2)
        ladder = [0.5 ** (1 + 7 * rung / 15) for rung in range(16)]
        eventually(lambda: epsilons(0) + epsilons(1) == pytest.approx(ladder[::2] + ladder[1::2]))
        assert live.folder.settings()["actors.count"] == 2

        redis.kill()
        with pytest.raises(apexq.InputError, match="does not answer"):
            apexq.status("my run", redis_url=redis.url)
        before = apexq.scale(path, 1)
        live.until(lambda now: now["actors"] == 1 and now["updates"] > before["updates"] + 100)
        eventually(lambda: epsilons(0) == pytest.approx([0.5 ** (1 + rung) for rung in range(8)]))
        for count, cause in ((0, "from 1 to"), (5000, "has CPU cores for")):
            with pytest.raises(apexq.InputError, match=cause):
                apexq.scale(path, count)

        redis.start()
        assert eventually(lambda: answer("my run", redis_url=redis.url))["updates"] > before["updates"]
    finally:
        summary = live.finish()
    frames = [line["frames"] for line in list(live.folder.metrics)]
    assert summary["restarts"] == 0 and frames == sorted(frames)
    assert apexq.status("my run", redis_url=redis.url)["status"] == apexq.status(path)["status"] == "finished"
    log = (path / "run.log").read_text()
    assert log.count("Training goes on") == log.count("Redis answers again") == 1
    assert not any(PASSWORD.encode() in file.read_bytes() for file in path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    "words", ["train pong redis_url=", "status run --redis-url ", "scale run 2 redis_url="]
)
def test_a_wrong_password_is_named_and_never_shown(redis, words, tmp_path):
    done = commands.apexq(*(words + redis.url.replace(PASSWORD, "wr0ng")).split(), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "another password" in done.stderr and "wr0ng" not in done.stderr
    assert not any(tmp_path.iterdir())


def test_a_resume_goes_on_without_the_redis_that_the_run_had(redis, tmp_path):
    changes = {"runtime": "serial", "stop.frames": 100, "redis_url": redis.url}
    apexq.train("CartPole-v1", changes, out=tmp_path, quiet=True)
    redis.kill()
    assert apexq.resume(tmp_path, {"stop.frames": 3000}, quiet=True)["updates"]
    assert "Training goes on" in (tmp_path / "run.log").read_text()


def test_doctor_reports_this_machine_and_redis(redis, tmp_path, monkeypatch):
    wrong = commands.apexq("doctor", "--redis-url", redis.bare_url, cwd=tmp_path)
    assert wrong.returncode == 1 and "Problem: Redis" in wrong.stdout and "ale-py 0." in wrong.stdout
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("APEXQ_REDIS_PASSWORD_FILE", str(tmp_path / "password"))
    right = commands.apexq("doctor", "--json", "--redis-url", redis.bare_url, cwd=tmp_path)
    assert (right.returncode, json.loads(right.stdout)["redis"]) == (0, f"answers at {redis.bare_url}")


def test_runs_of_one_name_are_told_apart_and_a_silent_one_is_lost(redis):
    for run in ("pong@1", "pong@2"):
        boards.RedisBoard(redis.url, run).publish({"status": "running", "id": run})
    with pytest.raises(apexq.InputError, match="any of pong@1, pong@2"):
        apexq.status("pong", redis_url=redis.url)
    boards.RedisBoard(redis.url, "")._client.delete("apexq:live:pong@1")
    assert apexq.status("pong@1", redis_url=redis.url)["status"] == "lost"
    assert apexq.status("runs/pong", redis_url=redis.url)["id"] == "pong@2"


def test_a_folder_that_says_running_with_no_process_is_lost(tmp_path):
    run = shutil.copytree(ROOT / "tests/data/run_format_1", tmp_path / "run")
    summary = run / "summary.json"
    summary.write_text(summary.read_text().replace('"finished",\n  "stopped_by": "frames"', '"running"'))
    assert "status      lost\n" in commands.apexq("status", run, cwd=tmp_path).stdout
    with pytest.raises(apexq.InputError, match="not running"):
        apexq.scale(run, 2)


@pytest.mark.parametrize(
    ("url", "saved"),
    [
        ("redis://:s3cret@host:6380/1", "redis://host:6380/1"),
        ("rediss://me:s3/c@ret@host", "rediss://me@host"),
        ("redis://host?password=s3cret&db=2", "redis://host?db=2"),
        ("unix:///run/redis.sock?password=s3cret", "unix:///run/redis.sock"),
    ],
)
def test_no_form_of_the_config_holds_the_password(url, saved):
    config = tiny({"redis_url": url})
    assert settings.of(config)["redis_url"] == saved and config.redis_url == url
    assert "s3" not in settings.to_yaml(config) + repr(config)


@pytest.mark.parametrize(
    ("actor_wait", "learner_wait", "count", "enough"),
    [(0.5, 0, 9, 4), (0, 0.5, 16, None), (0, 0.5, 17, 16), (0.9, 0, 2, None)],
)
def test_scale_says_how_many_of_8_actors_the_learner_can_use(actor_wait, learner_wait, count, enough):
    status = {"paced": True, "loss": 1, "actors": 8, "actor_wait": actor_wait, "learner_wait": learner_wait}
    text = advice(status, count)
    assert text is None if enough is None else text.startswith(f"About {enough} ")
    assert advice(status | {"paced": False}, count) is None


@pytest.mark.parametrize(
    ("own", "sent"), [("redis://127.0.0.1:1", False), ("redis://localhost:PORT/2", True), ("", True)]
)
def test_the_environments_password_goes_only_to_its_own_server(own, sent, redis, monkeypatch):
    monkeypatch.setenv("APEXQ_REDIS_URL", own.replace("PORT", str(redis.port)))
    monkeypatch.setenv("APEXQ_REDIS_PASSWORD", PASSWORD)
    with pytest.raises(apexq.InputError, match="has no run" if sent else "wants another password"):
        apexq.status("pong", redis_url=redis.bare_url)
