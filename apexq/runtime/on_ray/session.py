"""Starts or joins Ray. A Ray started here listens on loopback only and contacts nothing outside."""

import logging
import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from apexq.runtime.on_ray import reaper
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
    with _environment(LOCAL):
        import ray

    if ray.is_initialized():
        yield {}
    else:
        with _local_ray(config, machine):
            yield {"HOME": str(Path.home())}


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
        # Ray asks the cloud metadata services where it runs, unless HOME holds this file.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apexq-")))
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        private = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()} | _token_location()
        # Ray reads these on import, which the caller may have done long ago.
        for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            stack.callback(setattr, ray_constants, name, getattr(ray_constants, name))
            setattr(ray_constants, name, False)

        others = set(psutil.Process().children())
        stack.callback(_shut_down, others)
        with _environment(LOCAL | private), _deaf_children():
            context = ray.init(
                "local",
                num_cpus=machine.cores,
                num_gpus=int("cuda" in (config.learner.device, config.actors.device)),
                object_store_memory=min(2**30, max(2**27, machine.memory_bytes // 16)),
                include_dashboard=config.dashboard,
                dashboard_host="127.0.0.1",
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
            pids = [str(child.pid) for child in set(psutil.Process().children()) - others]
            command = [sys.executable, "-P", reaper.__file__, str(home), *pids]
            watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        if config.dashboard:
            print(f"Ray dashboard: http://{context.dashboard_url} (`ray get-auth-token` prints its token)")
        with watcher:
            try:
                yield
            finally:
                watcher.kill()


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
def _deaf_children() -> Iterator[None]:
    """Processes started here never see SIGTERM. Schedulers send it to every process of a job, and the
    roles must outlive it until the driver has saved them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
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
