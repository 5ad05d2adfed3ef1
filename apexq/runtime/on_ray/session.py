"""Starts or joins Ray. A Ray started here listens on loopback only and contacts nothing outside."""

import logging
import os
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from apexq.environments.role_imports import HOME as PACKAGES
from apexq.runtime.on_ray import reaper
from apexq.runtime.signals import deaf_children
from apexq.settings.machine import Machine, share
from apexq_core.config import Config
from apexq_core.errors import InputError

LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this makes Linux bind to loopback too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` rebuilds the environment for each worker
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program all but stops the run
    "OMP_NUM_THREADS": "1",  # each role then sets the count that it was given
    "OPENBLAS_NUM_THREADS": "1",
}


@contextmanager
def ray_session(config: Config, machine: Machine) -> Iterator[dict[str, str]]:
    """Yields the environment variables that workers must restore. A Ray that is up already is used."""
    with environment(LOCAL):
        import ray

    if ray.is_initialized():
        yield {}
    else:
        with _local_ray(config, machine):
            yield {"HOME": str(Path.home())}


def cluster_address(address: str | None) -> str | None:
    """A submitted Ray job belongs on its cluster."""
    return "auto" if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else address


@contextmanager
def joined(address: str) -> Iterator[None]:
    """From one of the cluster's nodes."""
    import ray

    if ray.is_initialized():
        yield
        return
    _join(address)
    try:
        yield
    finally:
        ray.shutdown()


def actor_room(threads: int, learner_threads: int) -> int:
    """The actors that the cluster's nodes hold now, beside the roles that stay on this one."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    cores = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]}
    cores[here] = max(0, cores.get(here, 0) - (learner_threads + 1) * share())
    return sum(count // threads for count in cores.values()) // share()


def other_nodes() -> int:
    """That could hold actors."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    return sum(
        node["Alive"] and node["NodeID"] != here and "CPU" in node["Resources"] for node in ray.nodes()
    )


def failed_launches() -> set[str]:
    """What the autoscaler's cloud has answered, for each kind of node that it would not start."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    with suppress(ray.exceptions.RayError):
        failures = get_cluster_status(ray.get_runtime_context().gcs_address, timeout=1).failed_launches
        return {f"{each.ray_node_type_name}: {each.details}" for each in failures}
    return set()


def dashboard_address() -> str | None:
    """HOST:PORT, if the Ray that is up has a dashboard."""
    import ray

    node = ray._private.worker._global_node
    address = os.environ.get("RAY_OVERRIDE_DASHBOARD_URL") or (node and node.webui_url)
    return address.rpartition("://")[2] if address else None


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Ray would retry a closed port for minutes
            where = urlsplit(address if "://" in address else f"//{address}")
            if where.scheme or where.port is None:
                raise ValueError("expected HOST:PORT or auto, on a node of the cluster")
            socket.create_connection((where.hostname, where.port), timeout=5).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join Ray at {address}: {str(error).splitlines()[0]}") from None


@contextmanager
def _local_ray(config: Config, machine: Machine) -> Iterator[None]:
    import ray
    from ray._private import ray_constants

    with ExitStack() as stack:
        stack.enter_context(environment(_without_proxy()))  # Ray opens connections for as long as it runs
        # Ray asks the cloud metadata services where it runs, unless HOME holds this file.
        home = Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(
                    prefix="apexq-", dir=_scratch_folder(), ignore_cleanup_errors=True
                )
            )
        )
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        private = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()} | _token_location()
        # Ray reads these on import, which the caller may have done long ago.
        for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            stack.callback(setattr, ray_constants, name, getattr(ray_constants, name))
            setattr(ray_constants, name, False)

        others = set(psutil.Process().children())
        stack.callback(_shut_down, others)
        with environment(LOCAL | private), deaf_children():
            ray.init(
                "local",
                num_cpus=max(machine.cores, config.actors.count),  # more, of environments that wait
                num_gpus=int("cuda" in (config.learner.device, config.actors.device)),
                object_store_memory=min(2**30, max(2**27, machine.memory_bytes // 16)),
                include_dashboard=config.dashboard,
                dashboard_host="127.0.0.1",
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=str(home),
                # Or the working folder comes first on the workers' path, and its files hide libraries.
                job_config=ray.job_config.JobConfig(_client_job=True, _py_driver_sys_path=[str(PACKAGES)]),
            )
            pids = [str(child.pid) for child in set(psutil.Process().children()) - others]
            command = [sys.executable, "-P", reaper.__file__, str(home), *pids]
            watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        with watcher:
            try:
                yield
            finally:
                watcher.kill()


def _scratch_folder() -> str:
    """Ray's sockets lie some 90 characters below it, and a socket's path may have about 105."""
    folders = (os.environ.get("RAY_TMPDIR", ""), tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")
    fitting = (each for each in folders if len(each) <= 15 and each.isascii() and os.access(each, os.W_OK))
    if (folder := next(fitting, None)) is None:
        raise InputError(
            "Ray needs a folder to write in whose path has at most 15 characters; set RAY_TMPDIR"
        )
    return folder


def _without_proxy() -> dict[str, str]:
    """gRPC reads the first of these that is set."""
    chosen = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = chosen if chosen == "*" else ",".join(filter(None, [chosen, "127.0.0.1", "localhost", "::1"]))
    return dict.fromkeys(["no_grpc_proxy", "no_proxy", "NO_PROXY"], hosts)


def _token_location() -> dict[str, str]:
    """Keeps Ray's token in the real HOME, where Ray's command line looks for it."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    if os.access(Path.home(), os.W_OK):
        ensure_token_if_auth_enabled()
    token = Path.home() / ".ray" / "auth_token"
    chosen = os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
    return {"RAY_AUTH_TOKEN_PATH": str(token)} if token.exists() and not chosen else {}


def _shut_down(others: set[psutil.Process]) -> None:
    """End what Ray started. Its own shutdown returns while workers and agents still live."""
    import ray

    started = reaper.family(set(psutil.Process().children()) - others)
    if (node := ray._private.worker._global_node) is not None:
        node.all_processes.clear()  # or Ray gives each a second to answer a SIGTERM that it cannot see
    ray.shutdown()
    reaper.kill(started)
    psutil.wait_procs(started, timeout=1)


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
