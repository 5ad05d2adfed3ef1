"""Whole runs in the tests' own process."""

import os

import numpy as np
import torch

import apexq
from apexq.settings import values as settings
from apexq.settings.machine import Machine, this_machine
from apexq.settings.resolve import resolve
from apexq.storage.run_folder import RunFolder
from apexq.training import driver
from apexq_core.networks.build import make_network
from tests.support.toys import SEED, Corridor, CorridorTask

CORRIDOR = {
    "network.channels": [8, 8, 8],
    "network.hidden": 32,
    "network.input_scale": 2,
    "actors.envs": 8,
    "actors.epsilon": 1,
    "actors.chunk_length": 16,
    "replay.capacity": 2048,
    "replay.warmup": 256,
    "replay.ratio": 4,
    "learner.batch_size": 32,
    "learner.prefetch_samples": 128,
    "learner.gamma": 0.8,
    "learner.n_step": 1,  # longer returns would be biased by the random play
    "learner.target_period": 25,
    "learner.average_updates": 100,
    "learner.lr": 3e-3,
    "eval.epsilon": 0,
    "stop.frames": 32_000,
}


def run(config, task, path):
    return driver.run(config, task, RunFolder.create(path, config), this_machine(), quiet=True)


def q_error(config, path):
    network = make_network(config, CorridorTask.spec)
    network.load_arrays(RunFolder(path).checkpoints.policy("latest")[1].arrays)
    rooms = torch.tensor(np.stack([Corridor.frame(room)[None] for room in range(Corridor.ROOMS)]))
    return np.abs(network(rooms).detach().numpy() - Corridor.exact_q(0.8)).max()


QUICK = {"runtime": "serial", "learner.device": "cpu", "eval.time_share": 0}


def onnx_model(run, folder, checkpoint="best"):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    apexq.export(run, folder / "policy.onnx", checkpoint=checkpoint)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(folder / "policy.onnx", options)


LAPTOP = Machine(cores=2, memory_bytes=8 * 10**9)


SERVER = Machine(cores=16, memory_bytes=128 * 10**9, gpu_bytes=80 * 10**9)


def resolved(words, machine=LAPTOP, preset="fast"):
    return resolve(preset, [settings.from_arguments(words.split())], machine).config


def contents(path):
    return {each: each.read_bytes() for each in path.rglob("*") if each.is_file()}


BRIEF = QUICK | {
    "seed": SEED,
    "stop.frames": 600,
    "replay.warmup": 100,
    "actors.envs": 4,
    "actors.chunk_length": 16,
}


def train(game, path, changes=None, preset="fast"):
    """A moment's training of a small task. A bare name is one of `tests.support.envs`."""
    game = game if ":" in game or "-v" in game else f"tests.support.envs:{game}"
    brief = {
        key: value for key, value in BRIEF.items() if "replay" not in key or preset not in ("ppo", "trpo")
    }
    return apexq.train(game, brief | (changes or {}), preset=preset, out=path, quiet=True)


def weights(path):
    return RunFolder(path).checkpoints.latest().learner.arrays
