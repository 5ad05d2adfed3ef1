"""The cluster files that cannot be run here are valid and safe."""

import json
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from apexq.monitoring.metrics import METRICS
from tests.support.hosts import ROOT, eventually, grafana_queries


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


def test_the_kubernetes_files_pass_its_schema_and_deleting_the_job_keeps_the_runs():
    (job,) = YAML(typ="safe").load_all(ROOT / "deploy/rayjob.yaml")
    cluster = job["spec"]["rayClusterSpec"]
    templates = [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **each} for each in templates]
    for resource in (*pods, read("deploy/volume.yaml"), read("deploy/fetch.yaml")):
        kubernetes_validate.validate(resource, "1.34", strict=True)
    assert [pod["spec"]["containers"][0]["image"].rpartition("-")[2] for pod in pods] == ["cuda", "cpu"]
    assert job["spec"]["submissionMode"] == "SidecarMode"


@pytest.mark.parametrize("provider", ["aws", "gcp"])
def test_no_cloud_worker_outlives_its_job_or_its_head(provider):
    config = prepare_config(read(f"deploy/{provider}.yaml"))
    assert not any(kind["min_workers"] for kind in config["available_node_types"].values())
    assert config["worker_start_ray_commands"][-1].endswith("power-off")


def test_a_worker_powers_off_only_once_it_has_been_without_ray(tmp_path):
    """Its programs are scripts: Ray is there, away for one look, there again, and then gone."""
    scripts = {
        "pgrep": 'echo look >>~/calls; wc -l <~/calls | grep -qx "[13]"',
        "sudo": 'echo "$@" >>~/calls',
    }
    (programs := tmp_path / ".apexq/bin").mkdir(parents=True)
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    environ = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    subprocess.run(["bash", ROOT / "deploy/service.sh", "power-off", "0"], env=environ, check=True)
    eventually(lambda: (calls := tmp_path / "calls").exists() and "poweroff" in calls.read_text())
    assert (tmp_path / "calls").read_text().split() == ["look"] * 5 + ["poweroff"]


@pytest.mark.parametrize(("installed", "replaced"), [("2.13.0+cpu", True), ("2.13.0", False)])
def test_a_node_with_a_gpu_does_not_keep_torchs_cpu_build(installed, replaced, tmp_path):
    (python := tmp_path / ".apexq/env/bin/python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\necho "$@" >>~/calls; echo Version: {installed}\n')
    python.chmod(0o755)
    environ = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "APEXQ_TORCH": "cuda"}
    subprocess.run(["bash", ROOT / "deploy/install.sh", "worker"], env=environ, check=True)
    calls = (tmp_path / "calls").read_text()
    assert ("uninstall" in calls) == replaced and "whl/cpu" not in calls and "[wandb]" in calls


def test_the_grafana_board_asks_only_for_metrics_that_exist():
    shown = set(re.findall(r"ray_apexq_(\w+)", " ".join(grafana_queries())))
    assert {"eval_score", "loss", "kl", "replay_fill"} < shown < METRICS.keys()
