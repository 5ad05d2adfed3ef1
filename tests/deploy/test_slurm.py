"""The shipped batch files, under a real slurmctld on test hosts. Its GPUs are pretend ones."""

import pytest

from apexq.storage.run_folder import RunFolder
from tests.support import gated
from tests.support.hosts import ON_PATH, ROOT, SHARED, Network, eventually, need

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

SLURM = f"""
ClusterName=test
SlurmctldHost=head
StateSaveLocation=/tmp/state
SlurmdSpoolDir=/tmp/spool
SlurmctldLogFile={SHARED}/slurmctld.log
SlurmdLogFile={SHARED}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0
AuthInfo=cred_expire=10
MessageTimeout=60
KillWait=120
NodeName=head CPUs=32 RealMemory=200000 Gres=gpu:2
NodeName=worker CPUs=1 RealMemory=200000
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
TASK = f"tests.support.gated:make {gated.SETTINGS}"


@pytest.fixture
def network(tmp_path):
    need("slurmctld", "slurmd", "sbatch", "munged")
    with Network(tmp_path, ["head", "worker"]) as network:
        (network.shared / "slurm.conf").write_text(SLURM)
        (network.shared / "gres.conf").write_text(
            "NodeName=head Name=gpu File=/dev/null\nNodeName=head Name=gpu File=/dev/zero\n"
        )
        for host in network.hosts.values():
            (host.home / ".bashrc").write_text(f"{ON_PATH}export SLURM_CONF={SHARED}/slurm.conf\n")
            host.run(
                "mkdir /run/munge /tmp/state /tmp/spool; (umask 077; printf %064d 0 >~/munge.key);"
                "munged --force --key-file ~/munge.key --log-file ~/munge.log --seed-file ~/munge.seed;"
                + "slurmctld;" * (host.name == "head")
                + "slurmd"
            )
        head = network.hosts["head"]
        eventually(lambda: head.run("sinfo -hNo %t -p usual", check=False) == "idle\nidle\n")
        yield network


def wait_for_all(head):
    """A job that is queued again would be held back for two minutes."""
    hurry = "squeue -h -t pending -o %i | xargs -I{} scontrol update JobId={} StartTime=now || true"
    eventually(lambda: not head.run(f"{hurry}; sleep 2; squeue -h"), 400)


def saved_by_a_signal(run):
    summary = run.summary()
    return (
        summary["status"] == "interrupted" and run.checkpoints.latest().totals.updates == summary["updates"]
    )


def test_one_run_over_two_nodes_is_preempted_requeued_and_finished(network):
    head, worker = network.hosts.values()
    text = (ROOT / "deploy/slurm/run.sbatch").read_text()
    (network.shared / "run.sbatch").write_text(
        text.replace("--nodes=2", "--nodes=1").replace("--cpus-per-task=16", "--cpus-per-task=1")
    )
    head.run(f"sbatch -o {SHARED}/run.out {SHARED}/run.sbatch {SHARED}/run {TASK}")
    run = RunFolder(network.shared / "run")
    eventually(lambda: run.summary().get("updates"), 300)
    assert ["ray::ActorHost" in host.run("ps -eo args") for host in (head, worker)] == [False, True]

    head.run(f"sbatch -p urgent -w head,worker -N2 --exclusive -o /dev/null --wrap 'touch {SHARED}/go'")
    eventually(lambda: not run.in_use(), 200)
    assert saved_by_a_signal(run)
    before = run.summary()
    wait_for_all(head)
    assert (network.shared / "go").exists() and run.summary()["status"] == "finished"
    assert f"resumed at update {before['updates']}" in (run.path / "run.log").read_text()
    eventually(lambda: all("raylet" not in host.run("ps -eo args") for host in (head, worker)))


def test_an_array_shares_a_folder_and_a_task_that_runs_out_of_time_is_requeued(network):
    head = network.hosts["head"]
    words = f"{SHARED}/s {TASK} runtime=serial --seeds 0,1"
    job = int(head.run(f"sbatch --parsable -o {SHARED}/%a.out --array=1-2 deploy/slurm/array.sbatch {words}"))
    runs = [RunFolder(network.shared / f"s/tests.support.gated%3Amake,seed={seed}") for seed in (0, 1)]
    eventually(lambda: all(run.summary().get("updates") for run in runs), 300)

    head.run(f"scontrol update JobId={job}_1 TimeLimit=3")  # its warning is then due
    eventually(lambda: not runs[0].in_use(), 200)
    assert saved_by_a_signal(runs[0])
    head.run(f"scontrol update JobId={job}_1 TimeLimit=60")
    (network.shared / "go").touch()
    wait_for_all(head)
    assert [(run.summary()["status"], len(run.starts())) for run in runs] == [
        ("finished", 2),
        ("finished", 1),
    ]
    assert (network.shared / "s/results.csv").read_text().count("finished") == 2
