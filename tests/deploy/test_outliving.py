"""Runs and sweeps outlive their machines: on test hosts, with a real S3 server."""

import json
import shlex
import shutil

import pytest

from apexq.storage.run_folder import RunFolder
from tests.support import gated
from tests.support.hosts import HOME, ON_PATH, ROOT, SHARED, Network, eventually, need, serve_ssh, watcher

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

KEY, SECRET = "made-up-key", "made-up-secret"
AWS = f"export AWS_ACCESS_KEY_ID={KEY} AWS_SECRET_ACCESS_KEY={SECRET} AWS_EC2_METADATA_DISABLED=true"
AWS += " AWS_ENDPOINT_URL=http://laptop:8333 AWS_DEFAULT_REGION=us-east-1\n"


def serve_s3(host):
    user = {"name": "lab", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (host.home / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = (
        "-ip=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.config=s3.json -master.volumeSizeLimitMB=64 -volume.max=30"
    )
    host.start(f"cd; mkdir s3; exec {shutil.which('weed')} server -dir=s3 {options} &>s3.log")
    make = "import s3fs; (files := s3fs.S3FileSystem()).makedirs('lab', True); files.pipe('lab/up', b'1')"
    eventually(lambda: host.run(f'exec 3<>/dev/tcp/laptop/8333; python -c "{make}"', check=False) is not None)


def test_a_head_that_is_destroyed_with_its_disk_or_rebooted_goes_on_from_the_bucket(tmp_path):
    need("sshd", "ssh", "rsync", "redis-server", "prometheus", "weed")
    with Network(tmp_path, ["head", "laptop"]) as network:
        laptop = network.hosts["laptop"]
        (laptop.home / ".bashrc").write_text(ON_PATH + AWS)
        laptop.run("mkdir ~/.ssh; ssh-keygen -q -N '' -f ~/.ssh/apexq")
        serve_s3(laptop)
        text = (ROOT / "deploy/local.yaml").read_text()
        for shipped, ours in {
            "ssh_user: ubuntu": "ssh_user: root",
            "worker_ips: [192.0.2.11]": "worker_ips: []",
            "RAY_enable": """APEXQ_HEAD_CPUS=1 RAY_OVERRIDE_RESOURCES='{"CPU":0}' RAY_enable""",
            # As in the cloud files.
            "apexq-job recover": "apexq-job recover s3://lab/runs\n"
            "  - bash ~/.apexq/source/deploy/service.sh at-boot",
        }.items():
            text = text.replace(shipped, ours)
        (laptop.home / "local.yaml").write_text(text)

        def ray_up(head, anew=False):
            (head.home / ".bashrc").write_text(f"{AWS}export PYTHONPATH={HOME}/own\n")
            (head.home / "own").mkdir()
            shutil.copy(gated.__file__, head.home / "own")
            (head.home / ".apexq/env/bin/crontab").write_text('#!/bin/sh\n[ "$1" = - ] && cat >~/crontab\n')
            (head.home / ".apexq/env/bin/crontab").chmod(0o755)
            serve_ssh(head, laptop)
            if anew:  # Ray remembers that it has set up this address
                laptop.run("ray down ~/local.yaml --yes")
            laptop.run("ray up ~/local.yaml --yes --no-config-cache --disable-usage-stats")
            return head, RunFolder(head.home / "runs/cart")

        head, run = ray_up(network.hosts["head"])
        start = f"apexq-job start cart train gated:make {gated.SETTINGS}"
        laptop.run(f"ray exec ~/local.yaml {shlex.quote(start)}")
        eventually(lambda: run.summary().get("updates") and run.checkpoints.files(), 240)

        network.set_link("laptop", "down")
        cut_off = eventually(lambda: "copy" in (now := run.summary()) and now, 400)
        eventually(lambda: run.summary()["env_steps"] > cut_off["env_steps"])
        network.set_link("laptop", "up")
        eventually(lambda: "has caught up" in (run.path / "run.log").read_text(), 400)
        watcher(laptop, "apexq status s3://lab/runs/cart")(lambda now: now["seconds"] > cut_off["seconds"])

        head.close()
        last = run.summary()
        fetch = "fetching.bring(stores.open_store('s3://lab/runs/cart'), pathlib.Path('cart'))"
        laptop.run(f'cd; python -c "import pathlib; from apexq.storage import fetching, stores; {fetch}"')
        saved = RunFolder(laptop.home / "cart").checkpoints.latest().totals
        print(f"Lost {last['seconds'] - saved.seconds:.1f} s, with a checkpoint every 10 s")
        assert last["seconds"] - saved.seconds <= 2 * 10
        head, run = ray_up(network.replace("head"), anew=True)
        now = eventually(
            lambda: len(run.starts()) == 2 and (now := run.summary())["updates"] > last["updates"] and now,
            240,
        )
        assert f"resumed at update {saved.updates}" in (run.path / "run.log").read_text()
        assert now["replay_size"] >= saved.inserted > 500

        head = network.replace("head", keep_disk=True)
        (network.shared / "go").touch()
        head.run((head.home / "crontab").read_text().partition("@reboot")[2])
        eventually(lambda: run.summary()["status"] == "finished" and not run.in_use(), 240)
        assert len(run.starts()) == 3 and run.summary()["replay_size"] > 4000
        eventually(lambda: head.run("apexq-job stop cart", check=False) is None)
        played = json.loads(laptop.run("cd tests/support; apexq eval s3://lab/runs/cart --trust --json"))
        assert played["updates"] == run.summary()["updates"]
        assert not head.run(f"grep -rlF {SECRET} ~/runs ~/.apexq/data || true")


def test_a_sweep_spreads_over_two_nodes_and_survives_the_loss_of_one(tmp_path):
    need("setpriv")
    with Network(tmp_path, ["head", "worker"]) as network:
        head, worker = network.hosts.values()
        for host in (head, worker):
            variables = "export RAY_AUTH_TOKEN=made-up RAY_HEAD_IP=head RAY_health_check_initial_delay_ms=0\n"
            (host.home / ".bashrc").write_text(ON_PATH + variables)
        flags = "--num-gpus=1 --num-cpus=0 --object-store-memory=100000000"
        head.run(f"bash deploy/service.sh head {flags} --include-dashboard=false &>~/ray.log")
        worker.run(f"bash deploy/service.sh worker {flags} &>~/ray.log")
        shutil.copy(gated.__file__, head.home)  # the worker has no copy of it
        words = f"gated:make {gated.SETTINGS} --vary runtime=serial,ray --address auto"
        sweep = head.start(f"cd; exec apexq sweep {words} --out {SHARED}/s &>~/sweep.log")

        runs = [
            RunFolder(network.shared / f"s/gated%3Amake,runtime={each},seed=0") for each in ("serial", "ray")
        ]
        eventually(lambda: sweep.poll() or all(run.summary().get("updates") for run in runs), 300)
        now = json.loads(head.run(f"apexq status {SHARED}/s --json"))
        assert [run["status"] for run in now["runs"]] == ["running"] * 2
        assert [host.run("ps -eo args").count("apexq train") for host in (head, worker)] == [1, 1]
        worker.close()
        eventually(lambda: "preempted" in (head.home / "sweep.log").read_text(), 300)
        (network.shared / "go").touch()
        assert sweep.wait(400) == 0
        assert sorted(len(run.starts()) for run in runs) == [1, 2]
        assert all(run.summary()["replay_size"] > 4000 for run in runs)
        assert "mean rank" in (head.home / "sweep.log").read_text()
