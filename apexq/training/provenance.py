"""What is recorded of each start of a run: its command, versions and hardware."""

import ctypes
import json
import platform
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from apexq.monitoring.doctor import versions
from apexq.settings.machine import Machine
from apexq.settings.resolve import DEFAULT_PRESET
from apexq.settings.values import Settings
from apexq.storage.records import Line
from apexq_core.config import Config
from apexq_core.keys import without_password


class Call(NamedTuple):
    """What was asked, from the command line or from Python."""

    words: list[str]
    options: Mapping[str, object]
    changes: Settings

    def command(self) -> str:
        """The command that asks the same. A program's own arguments could hold secrets, so are not used."""
        words = ["apexq", *self.words]
        for name, value in self.options.items():
            if value not in (None, False):
                words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
        return shlex.join([*words, *(f"{key}={_text(value)}" for key, value in self.changes.items())])


def record(call: Call, config: Config, machine: Machine) -> Line:
    preset = call.options.get("preset")
    if preset == DEFAULT_PRESET and config.algorithm != "dqn":
        preset = config.algorithm  # `algorithm=ppo` takes that method's preset
    return {
        "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "preset": preset,
        "changed": list(call.changes),
        "command": call.command(),
        "versions": versions(),
        "hardware": {
            "cpu": _cpu(),
            "cores": machine.cores,
            "memory_bytes": machine.memory_bytes,
            "gpu": _gpu() if "cuda" in (config.learner.device, config.actors.device) else None,
            "cluster_cores": machine.cluster_cores,
        },
    }


def _text(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value, default=str, separators=(",", ":"))
    value = without_password(value)
    plain = re.fullmatch(r"[a-z][\w.:/@-]*\w", value) and value not in ("true", "false", "null", "none")
    return value if plain else json.dumps(value)


def _cpu() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.machine()


def _gpu() -> str:
    """From the CUDA driver: torch would take seconds, and some of the GPU's memory."""
    name = ctypes.create_string_buffer(256)
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDeviceGetName(name, len(name), 0)
    return name.value.decode() or "a GPU"
