"""`apexq doctor`: what each node has, and whether Redis and the GPU answer."""

import platform
import shutil
import socket
from importlib.metadata import version
from pathlib import Path
from typing import Any

from apexq.monitoring import boards
from apexq.runtime.on_ray.session import cluster_address, joined
from apexq.settings.machine import this_machine
from apexq_core import __version__
from apexq_core.errors import InputError
from apexq_core.keys import without_password

LIBRARIES = ("ray", "torch", "ale-py")
PROBE_SECONDS = 60

Findings = dict[str, Any]


def versions() -> dict[str, str]:
    own = {"python": platform.python_version(), "apexq": __version__}
    return own | {name: version(name) for name in LIBRARIES}


def examine(address: str | None, given_url: str | None) -> Findings:
    """This machine or, with `address`, every node of the cluster."""
    address = cluster_address(address)
    nodes = [probe()] if address is None else _probe_cluster(address)
    problems = [f"{node['host']}: {node['problem']}" for node in nodes if node["problem"]]
    for name in ("python", "apexq", *LIBRARIES):
        # torch's CPU and CUDA builds of one release work together.
        if (
            len(found := {node["versions"][name].partition("+")[0] for node in nodes if "versions" in node})
            > 1
        ):
            problems.append(f"the nodes differ in {name}: {', '.join(sorted(found))}")
    redis = "not used"
    if url := boards.redis_url(given_url):
        try:
            boards.check_redis(url)
            redis = f"answers at {without_password(url)}"
        except InputError as error:
            redis = "does not answer"
            problems.append(str(error))
    return {"nodes": nodes, "redis": redis, "problems": problems}


def probe() -> Findings:
    machine, gpu, problem = this_machine(), None, None
    if machine.gpu_bytes:
        import torch

        try:
            torch.ones(8, 8, device="cuda").matmul(torch.ones(8, 8, device="cuda")).cpu()
            gpu = f"{torch.cuda.get_device_name()}, {machine.gpu_bytes / 1e9:.0f} GB free"
        except RuntimeError as error:
            problem = f"the GPU does not answer: {str(error).splitlines()[0]}"
    elif machine.gpu_problem:
        problem = machine.gpu_problem
    elif any(Path("/dev").glob("nvidia[0-9]*")):
        problem = "it has an NVIDIA GPU that torch cannot use; check torch's build and CUDA_VISIBLE_DEVICES"
    return {
        "host": socket.gethostname(),
        "versions": versions(),
        "cores": machine.cores,
        "memory_bytes": machine.memory_bytes,
        "shared_memory_bytes": shutil.disk_usage("/dev/shm").total if Path("/dev/shm").exists() else 0,
        "gpu": gpu,
        "problem": problem,
    }


def describe(findings: Findings) -> str:
    lines = []
    for node in findings["nodes"]:
        lines.append(node["host"] + (f" ({node['address']})" if "address" in node else ""))
        if "versions" in node:
            offered = f" ({node['ray_cpus']:g} for actors)" if "ray_cpus" in node else ""
            lines += [
                "  " + ", ".join(f"{name} {number}" for name, number in node["versions"].items()),
                f"  {node['cores']} cores{offered}, {node['memory_bytes'] / 1e9:.1f} GB of memory, "
                f"{node['shared_memory_bytes'] / 1e9:.1f} GB of shared memory",
                f"  GPU: {node['gpu'] + ', answers' if node['gpu'] else 'none'}",
            ]
    lines.append(f"Redis: {findings['redis']}")
    return "\n".join(lines + ([f"Problem: {each}" for each in findings["problems"]] or ["No problem found."]))


def _probe_cluster(address: str) -> list[Findings]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    with joined(address):
        nodes = sorted((node for node in ray.nodes() if node["Alive"]), key=lambda node: node["NodeName"])
        task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(probe)
        places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
        answers = [task.options(scheduling_strategy=place).remote() for place in places]
        ray.wait(answers, num_returns=len(answers), timeout=PROBE_SECONDS)
        findings = []
        for node, answer in zip(nodes, answers, strict=True):
            try:
                found = ray.get(answer, timeout=1)
            except ray.exceptions.RayError as error:
                found = {"host": node["NodeManagerHostname"], "problem": str(error).strip().splitlines()[-1]}
            findings.append(
                found | {"address": node["NodeName"], "ray_cpus": node["Resources"].get("CPU", 0)}
            )
        return findings
