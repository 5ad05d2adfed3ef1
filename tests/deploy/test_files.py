"""The cluster files that cannot be run here are valid and safe."""

import json
import re
import shutil
import subprocess

import pytest
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from apexq.monitoring.metrics import METRICS
from tests.support.hosts import ROOT, grafana_queries


def read(name):
    return json.loads(json.dumps(list(YAML(typ="safe").load_all(ROOT / name))[-1]))


@pytest.mark.parametrize("provider", ["local", "aws", "gcp"])
def test_a_ray_up_file_passes_rays_schema_and_inherits_no_unsafe_default(provider):
    config = prepare_config(read(f"deploy/{provider}.yaml"))
    validate_config(config)
    commands = " ".join(line for key, lines in config.items() if key.endswith("commands") for line in lines)
    assert "0.0.0.0" not in commands and "dev0" not in commands and "security_group" not in config["provider"]
    packaged = re.search(r"^packages = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert set(json.loads(packaged)) < set(config["file_mounts"].values())
    assert all((ROOT / path).exists() for path in config["file_mounts"].values())


@pytest.mark.parametrize("overrides", [[], ["gpu", "grafana"]], ids=["plain", "gpu and grafana"])
def test_compose_accepts_the_files_and_publishes_on_loopback_only(overrides):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("needs docker compose")
    files = [word for name in overrides for word in ("-f", f"deploy/compose.{name}.yml")]
    command = [*compose, "-f", "docker-compose.yml", *files, "config", "--format", "json"]
    services = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)[
        "services"
    ]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert services["train"]["command"] == ["/runs/pong", "pong"]
    assert ("cuda" in json.dumps(services["head"])) == bool(overrides)
    embedded = "grafana" if overrides else "curves"
    assert services["head"]["environment"]["RAY_GRAFANA_HOST"] == f"http://{embedded}:3000"
    assert embedded in services


def test_the_rayjob_has_a_token_and_the_pinned_ray():
    cluster = read("deploy/rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()


def test_the_grafana_board_asks_only_for_metrics_that_exist():
    shown = set(re.findall(r"ray_apexq_(\w+)", " ".join(grafana_queries())))
    assert {"eval_score", "loss", "kl", "replay_fill"} < shown < METRICS.keys()
