"""The shipped cluster files, run on test hosts. `make test-cluster` runs these alone."""

import json
import re
import shlex
import shutil
import subprocess
from urllib.parse import quote

import pytest
from ruamel.yaml import YAML

from tests.support.hosts import (
    HOME,
    ON_PATH,
    ROOT,
    Network,
    eventually,
    grafana_queries,
    need,
    serve_ssh,
    watcher,
)

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

SMALL = "actors.envs=2 replay.warmup=200 replay.capacity=5000 replay.ratio=0.25 learner.batch_size=8"
SMALL += " eval.episodes=1 eval.max_episode_frames=40 eval.time_share=0.002 env.max_episode_frames=400"
SMALL += " log_seconds=1 recovery.hang_seconds=8"


def prometheus_answer(host, query):
    text = host.run(f"curl -fsg 'http://127.0.0.1:9090/api/v1/query?query={quote(query)}'", check=False)
    return text and json.loads(text)["data"]["result"]


def test_ray_up_submit_scale_lose_the_worker_fetch_and_ray_down(tmp_path):
    need("sshd", "ssh", "rsync", "curl", "redis-server", "prometheus", "chromium")
    with Network(tmp_path, ["head", "worker", "laptop"]) as network:
        head, worker, laptop = network.hosts.values()
        (laptop.home / ".bashrc").write_text(ON_PATH)
        laptop.run("mkdir ~/.ssh; ssh-keygen -q -N '' -f ~/.ssh/apexq")
        for node in (head, worker):
            serve_ssh(node, laptop)
        shipped = (ROOT / "deploy/local.yaml").read_text()
        (laptop.home / "local.yaml").write_text(shipped.replace("ssh_user: ubuntu", "ssh_user: root"))

        def on_head(command):
            return laptop.run(f"ray exec ~/local.yaml {shlex.quote(command)}")

        laptop.run("ray up ~/local.yaml --yes --no-config-cache --disable-usage-stats")
        on_head(f"apexq-job start pong train pong {SMALL}")

        # From outside the cluster, through a tunnel to Redis. `auto` takes in the worker when it arrives.
        password = (head.home / ".apexq/secrets/redis_password").read_text()
        tunnels = " ".join(f"-L {port}:127.0.0.1:{port}" for port in (6380, 8265, 3000))
        laptop.start(f"ssh -N {tunnels} -o StrictHostKeyChecking=no -o LogLevel=error -i ~/.ssh/apexq head")
        redis = {"APEXQ_REDIS_URL": "redis://127.0.0.1:6380", "APEXQ_REDIS_PASSWORD": password}
        until = watcher(laptop, "apexq status pong", env=redis)
        address = until(lambda now: now["actors"] >= 1 and now["updates"])["dashboard"]
        token = (head.home / ".ray/auth_token").read_text()
        browser = laptop.start(f"python -m tests.support.browser '{address}' pong", env={"TOKEN": token})
        doctor = json.loads(head.run("apexq doctor --address auto --json"))
        assert [node["host"] for node in doctor["nodes"]] == ["head", "worker"] and "answers" in doctor[
            "redis"
        ]
        room = int(doctor["nodes"][1]["ray_cpus"])
        until(lambda now: now["actors"] == now["actors_wanted"] == room)
        assert "ray::ActorHost" in worker.run("ps -eo args") and "ray::ActorHost" not in head.run(
            "ps -eo args"
        )
        assert browser.wait(240) == 0
        assert f"{room} of {room + 3} actors" in laptop.run(f"apexq scale pong {room + 3}", env=redis)
        head.run("apexq scale ~/runs/pong 1")
        before = until(lambda now: (now["actors"], now["actors_wanted"]) == (1, 1))

        assert all(
            eventually(lambda query=query: prometheus_answer(head, query))
            for query in grafana_queries(on_policy=False)
        )
        for port in (8265, 6380, 9090, 3000):
            assert laptop.run(f"exec 3<>/dev/tcp/head/{port}", check=False) is None
        assert head.run("curl -s -o /dev/null -w '%{http_code}' 127.0.0.1:8265/api/jobs/") == "401"

        worker.run("pkill -KILL raylet")
        lost = until(lambda now: now["restarts"] > before["restarts"])
        before = until(lambda now: now["actors"] == 1 and now["updates"] > lost["updates"] + 20)
        network.set_link("worker", "down")
        lost = until(lambda now: now["actors"] == 0)
        network.set_link("worker", "up")
        until(lambda now: now["actors"] == 1 and now["updates"] > lost["updates"] + 20)

        on_head("apexq-job stop pong")
        log = on_head("ray job logs pong")
        assert f"actors {room} of {room} |" in log and "Interrupted after" in log
        laptop.run("mkdir ~/runs; ray rsync-down ~/local.yaml '~/runs/pong' ~/runs/")
        laptop.run("ray down ~/local.yaml --yes")
        head.run("bash ~/.apexq/source/deploy/service.sh stop-monitoring")
        assert not re.search("raylet|redis|prometheus|live_server", head.run("ps -eo args"))

        run = laptop.home / "runs/pong"
        assert json.loads((run / "summary.json").read_text())["status"] == "interrupted"
        restarted = re.findall(r" (\S+) (?:was|has) .*restarting it", (run / "run.log").read_text())
        assert set(restarted) == {"actor-0"}
        assert len(json.loads(laptop.run("apexq eval ~/runs/pong --episodes 1 --json"))["scores"]) == 1
        secrets = f"-e {password} -f ~/.ray/auth_token"
        assert not head.run(f"grep -rlF {secrets} ~/runs ~/.apexq/data /tmp/ray/session_latest/logs/ || true")


def test_the_commands_of_the_compose_services_train_and_save_when_stopped(tmp_path):
    need("curl", "redis-server", "redis-cli", "prometheus")
    services = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]

    def local(text):
        """Volumes are folders in HOME, and variables have their defaults."""
        text = (
            text.replace("${SETTINGS:-}", f"{SMALL} learner.objective=examples.munchausen:loss")
            .replace("$$", "$")
            .replace("/opt/apexq", str(ROOT))
        )
        for _ in range(2):
            text = re.sub(r"\$\{\w+:-([^${}]*)\}", r"\1", text)
        return re.sub(r"(?<![\w/])/(secrets|runs|data)\b", rf"{HOME}/\1", text)

    def script(name, *keys):
        parts = [services[name][key] for key in keys]
        words = [local(part) if isinstance(part, str) else shlex.join(map(local, part)) for part in parts]
        return "exec " + " ".join(words)

    def healthy(host, name):
        kind, *test = map(local, services[name]["healthcheck"]["test"])
        eventually(
            lambda: host.run(test[0] if kind == "CMD-SHELL" else shlex.join(test), check=False) is not None
        )

    with Network(tmp_path, ["head", "worker"], aliases=["redis", "prometheus", "curves"]) as network:
        head, worker = network.hosts.values()
        variables = "".join(
            f"export {key}={local(value)}\n" for key, value in services["head"]["environment"].items()
        )
        for host in (head, worker):
            (host.home / ".bashrc").write_text(ON_PATH + variables)
        head.run(script("secrets", "entrypoint", "command"))
        subprocess.run(["cp", "-a", head.home / "secrets", worker.home], check=True)
        places = dict.fromkeys(["redis", "prometheus", "curves", "head"], head) | {"worker": worker}
        for name, host in places.items():
            host.start(
                f"echo $$ >~/{name}.pid; exec &>~/{name}.log; " + script(name, "entrypoint", "command")
            )
            healthy(host, name)
        # The worker has no copy of these modules.
        shutil.copy(ROOT / "examples/catch.py", head.home)
        shutil.copy(ROOT / "examples/munchausen.py", head.home)
        own = "catch:make network.encoder=catch:encoder learner.objective=munchausen:loss stop.frames=4e3"
        head.run(f"cd; apexq sweep {own} --address auto --out own")
        (played,) = head.home.glob("own/*/summary.json")
        assert json.loads(played.read_text())["episodes"] > 600
        assert json.loads(played.read_text())["bonus"] < 0

        worker.start(script("train", "entrypoint", "command"))

        seen = watcher(worker, "apexq status pong")(lambda now: now["updates"] and now["actors"] == 1)
        eventually(lambda: prometheus_answer(head, "ray_apexq_bonus"))
        ask = 'curl -fs -H "Authorization: Bearer $(<$RAY_AUTH_TOKEN_PATH)" 127.0.0.1:8265/api/grafana_health'
        assert "http://127.0.0.1:3000" in head.run(ask) and seen["dashboard"].startswith("http://127.0.0.1:")
        page = head.run("curl -fs 127.0.0.1:3000/d/apexq/")
        assert "<h1>pong</h1>" in page and "catch%253Amake" in page  # and a link to the sweep's run
        head.run("kill $(cat ~/head.pid); tail --pid=$(cat ~/head.pid) -f /dev/null")
        assert "as FAILED" in (head.home / "head.log").read_text()  # KubeRay would not retry a stopped job
        summary = json.loads((head.home / "runs/pong/summary.json").read_text())
        assert summary["status"] == "interrupted" and summary["updates"] >= seen["updates"]
        assert (head.home / f"runs/pong/checkpoints/update-{summary['updates']:012d}.safetensors").exists()
