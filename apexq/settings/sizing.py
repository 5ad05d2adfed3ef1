"""Fills in the settings that are `auto`, and refuses those that the machine cannot run."""

import math
from collections.abc import Callable

from apexq.environments.tasks import Facts, facts
from apexq.settings.machine import Machine
from apexq.settings.scopes import excluded_by
from apexq_core.chunk import Layout
from apexq_core.config import Config
from apexq_core.errors import InputError
from apexq_core.networks.plans import PLANS
from apexq_core.task import ATARI_FRAME_SHAPE, HALVED_FRAME_SHAPE

COMPRESSED_SHARE = 300 / 84**2  # of a frame's bytes, for a game that compresses badly
ROW_BYTES = 60  # a transition's row and priority, and their copies while a checkpoint is taken
PROCESS_BYTES = 450e6  # Python with torch and numba
RAY_BYTES = 800e6
CONTEXT_BYTES = 600e6  # of a GPU, for each process that uses it, with its libraries and workspaces
GPU_SHARE = 0.9  # of a GPU's free memory, at most, is planned for
ACTIVATION_BYTES = 24  # for each sample, with its gradient and its copies in the other passes
WEIGHT_BYTES = 32  # with its gradient, the optimizer's state and the other networks
GAME_BYTES = 1e6  # an emulator
UNSENT_SHARE = 0.05  # of the capacity, at most, waits in the actors
GROWN_ACTORS = 360  # a run on a cluster is given chunks that suit this many, as its replay's shape is fixed
SHORT_CHUNK = 16  # below this, a chunk's frames of history and its compression cost much
MIRROR_SHARE = 0.4  # of the host's memory, at most, goes to decoded frames
SPARE_SHARE = 0.5  # of the memory that the run leaves free, frames that compress badly may take this
SLOW_STEP_SECONDS = 2e-3
WAITING_ACTORS = 4  # share a core, where environments mostly wait
TURN_SECONDS = 0.05  # about the longest that a step of all of an actor's slow environments takes
MOST_THREADS = 8  # that an update gains from
MAX_ROLLOUT_GAMES = 64  # in one actor; past this it makes several calls for a rollout


def _facts(config: Config) -> Facts:
    return facts(config.env, config.halved)


def _is_slow(config: Config) -> bool:
    """Whether one process of its environments would leave the learner mostly idle."""
    return _facts(config).step_seconds > SLOW_STEP_SECONDS


def actors_per_core(config: Config) -> int:
    return WAITING_ACTORS if _is_slow(config) and _facts(config).waits else 1


def _is_small(config: Config) -> bool:
    """Whether an update is too quick to gain from a GPU or from threads."""
    return _facts(config).nbytes < 1000


def _learner_threads(config: Config, machine: Machine) -> int:
    return (
        1
        if config.learner.device == "cuda" or _is_small(config)
        else min(max(1, machine.cores * 2 // 3), MOST_THREADS)
    )


def _spare_threads(config: Config, machine: Machine) -> int:
    cores = machine.cores - config.windowed  # one works out the returns
    return 0 if _is_small(config) else max(0, min(cores, MOST_THREADS) - config.learner.threads)


def _actor_device(config: Config, machine: Machine) -> str:
    roomy = machine.gpu_bytes > 16 * CONTEXT_BYTES  # a small GPU is left to the learner
    return config.learner.device if machine.cluster_cores is None and roomy else "cpu"


def _actor_cores(config: Config, machine: Machine) -> int:
    if config.learner.device == "cuda":  # its thread mostly sleeps
        return machine.cores
    if _is_slow(
        config
    ):  # each helps until the learner has a step's samples to train on, some 4 a millisecond
        return min(machine.cores * actors_per_core(config), math.ceil(4000 * _facts(config).step_seconds))
    spare = max(1, machine.cores - config.learner.threads)
    return min(spare, (config.learner.threads + 1) // 2) if config.paced else spare


def _rollout_chunks(config: Config) -> int:
    return -(-config.rollout.env_steps // config.actors.chunk_length)


def _even_share(total: int, most: int) -> int:
    """The largest divisor of `total` up to `most`."""
    return next(part for part in range(max(1, min(total, most, 4096)), 0, -1) if total % part == 0)


def _actor_count(config: Config, machine: Machine) -> int:
    count = _actors_that_fit(config, machine)
    if config.method.on_policy:  # the machine does not change the rollout: its games are shared out
        return 1 if config.actors.device == "cuda" else _even_share(_rollout_chunks(config), count)
    if machine.cluster_cores is not None and _chunks_are_sized(config):
        return max(1, most_actors(config, count, free_envs=True))
    return count


def _actors_that_fit(config: Config, machine: Machine) -> int:
    cores = _actor_cores(config, machine)
    if config.actors.device == "cuda":  # few processes: each takes turns on the GPU with the learner
        return -(-min(cores, 16) // 4)
    if config.runtime == "serial":
        return 1
    if machine.cluster_cores is not None:
        return max(1, machine.cluster_cores // config.actors.threads)
    return max(1, min(cores // config.actors.threads, int(machine.memory_bytes / 4 / PROCESS_BYTES)))


def _actor_threads(config: Config, machine: Machine) -> int:
    return (
        max(1, _actor_cores(config, machine) // config.actors.count) if config.actors.device == "cuda" else 1
    )


def _capacity(config: Config, machine: Machine) -> int:
    on_cpu = config.learner.device == "cpu"
    wanted = 300_000 if on_cpu and not config.windowed else 1_000_000
    each = (
        2 * (_compressed_bytes(config) + ROW_BYTES) if on_cpu and config.windowed else _facts(config).nbytes
    )
    fits = int(_mirror_bytes(config, machine) / (1.25 * each)) // 1000 * 1000
    return max(config.replay.warmup, min(wanted, fits))


def _unsent_steps(config: Config) -> float:
    """For each actor."""
    return UNSENT_SHARE * config.replay.capacity / config.actors.count


def _actor_envs(config: Config, machine: Machine) -> int:
    actors = config.actors
    if config.method.on_policy:
        return _even_share(
            _rollout_chunks(config), min(MAX_ROLLOUT_GAMES, _rollout_chunks(config) // actors.count)
        )
    wanted = 12 * actors.threads if actors.device == "cuda" else max(16, 32 // actors.count)
    if _is_slow(config):
        wanted = min(wanted, max(2, 2 ** int(math.log2(TURN_SECONDS / _facts(config).step_seconds))))
    return max(1, min(wanted, envs_that_fit(config)))


def _chunks_are_sized(config: Config) -> bool:
    """By the user, or when the run began."""
    return "chunk_length" in config.actors.model_fields_set


def envs_that_fit(config: Config) -> int:
    """In each actor. Chunks that are yet to be sized can be short."""
    length = config.actors.chunk_length if _chunks_are_sized(config) else SHORT_CHUNK
    return int(_unsent_steps(config) / (length + config.lookahead))


def _chunk_length(config: Config, machine: Machine) -> int:
    if config.method.on_policy:  # as the rules above took it to be
        return config.actors.chunk_length
    length = max(1, min(64, int(_unsent_steps(config) / config.actors.envs) - config.lookahead))
    if machine.cluster_cores is not None:
        grown = int(_unsent_steps(config.with_actors(GROWN_ACTORS)))
        with_one, with_four = grown - config.lookahead, grown // 4 - config.lookahead  # environments each
        length = min(length, max(SHORT_CHUNK // 2, min(SHORT_CHUNK, with_one), with_four))
    return (
        length - length % config.learner.window
        if config.windowed and length > config.learner.window
        else length
    )


def _decode(config: Config, machine: Machine) -> str:
    if config.windowed and config.learner.device == "cpu":  # one block then gives a whole window
        return "sampling"
    fits = _stored_frames(config) * _facts(config).nbytes <= _mirror_bytes(config, machine)
    return "arrival" if fits else "sampling"


def _prefetch_samples(config: Config, machine: Machine) -> int:
    learner = config.learner
    if config.windowed:  # their returns are as fresh as the target network that they are drawn for
        return min(learner.target_period * learner.batch_size, 16_384)
    return 16_384 if learner.device == "cuda" and learner.decode == "arrival" else 1024


def _max_bytes(config: Config, machine: Machine) -> int:
    host, _ = _memory_needs(config, config.actors.count if machine.cluster_cores is None else 0)
    spare = max(0.0, machine.memory_bytes - sum(host.values()))
    usual = _stored_frames(config) * _compressed_bytes(config)
    return math.ceil((usual + SPARE_SHARE * spare / _copies(config)) / 1e6) * 10**6


def _hang_seconds(config: Config, machine: Machine) -> float:
    return float(max(15, round(5 * _facts(config).slowest_seconds)))


def _copies(config: Config) -> int:
    """Of the compressed frames: the replay's, and perhaps the learner's."""
    return 2 if config.learner.decode == "sampling" else 1


# In this order: each rule may read the settings above it.
RULES: dict[str, Callable[[Config, Machine], object]] = {
    "learner.device": lambda config, machine: "cpu" if _is_small(config) else machine.device,
    "actors.device": _actor_device,
    "learner.threads": _learner_threads,
    "learner.spare_threads": _spare_threads,
    "actors.count": _actor_count,
    "actors.threads": _actor_threads,
    "replay.capacity": _capacity,
    "actors.envs": _actor_envs,
    "actors.chunk_length": _chunk_length,
    "learner.decode": _decode,
    "learner.prefetch_samples": _prefetch_samples,
    "replay.max_bytes": _max_bytes,
    # A cloud takes minutes to bring up a node.
    "recovery.stall_seconds": lambda config, machine: max(
        300.0 if machine.cluster_cores is None else 1800.0, 4 * _hang_seconds(config, machine)
    ),
    "recovery.hang_seconds": _hang_seconds,
    "eval.threads": lambda config, machine: machine.cores,
}


def most_actors(config: Config, room: int, free_envs: bool) -> int:
    """That a live run can use, of `room`. With `free_envs`, each may be given fewer environments."""
    if config.method.on_policy:
        return _even_share(_rollout_chunks(config), room) if free_envs else min(room, config.rollout_calls)
    each = (config.actors.chunk_length + config.lookahead) * (1 if free_envs else config.actors.envs)
    return min(room, int(UNSENT_SHARE * config.replay.capacity / each))


def check_consistent(config: Config) -> None:
    replay, actors = config.replay, config.actors
    held = config.chunk_slots * actors.chunk_length
    if config.method.on_policy and not 2 <= config.learner.batch_size <= held:
        raise InputError(
            f"learner.batch_size={config.learner.batch_size} should be from 2 to the rollout's "
            f"{held} env steps (rollout.env_steps)"
        )
    if config.learner.lr_decay and config.stop.frames is None:
        raise InputError("learner.lr_decay=true needs stop.frames, where the rate reaches 0")
    for key, value in {
        "replay.warmup": replay.warmup,
        "learner.batch_size": config.learner.batch_size,
        "actors.chunk_length": actors.chunk_length,
    }.items():
        if value > replay.capacity and not config.method.on_policy:
            raise InputError(f"{key}={value} is more than replay.capacity={replay.capacity}")
    if not excluded_by("actors.epsilon_final", config) and actors.epsilon_final > actors.epsilon:
        raise InputError(
            f"actors.epsilon_final={actors.epsilon_final} is above actors.epsilon={actors.epsilon}"
        )
    if config.stop.score is not None and not (config.eval.time_share or config.eval.every_frames):
        raise InputError("stop.score needs evaluations during training, but eval.time_share=0")


def check_fits(config: Config, machine: Machine) -> None:
    actors, learner, local_actors = config.actors, config.learner, machine.cluster_cores is None
    for key, device in {"learner.device": learner.device, "actors.device": actors.device}.items():
        if device == "cuda" and not machine.gpu_bytes:
            raise InputError(
                f"{key}=cuda, but {machine.gpu_problem or 'torch finds no CUDA GPU on this machine'}"
            )

    threads = {"learner.threads": learner.threads, "eval.threads": config.eval.threads}
    if config.runtime == "serial":
        threads["actors.threads"] = actors.threads
    elif local_actors:
        threads["actors.count × actors.threads"] = -(
            -actors.count * actors.threads // actors_per_core(config)
        )
    for key, count in threads.items():
        if count > machine.cores:
            raise InputError(f"{key} asks for {count} CPU cores, but this process may use {machine.cores}")

    host, gpu = _memory_needs(config, actors.count if local_actors else 0)
    for kind, needs, there in (
        ("memory", host, machine.memory_bytes),
        ("GPU memory", gpu, machine.gpu_bytes),
    ):
        if sum(needs.values()) > there:
            raise InputError(
                f"the run needs about {sum(needs.values()) / 1e9:,.1f} GB of {kind} and there is "
                f"{there / 1e9:.1f} GB; the most goes to {max(needs, key=needs.__getitem__)}"
            )


def _memory_needs(config: Config, actor_count: int) -> tuple[dict[str, float], dict[str, float]]:
    """Rough bytes on the host and on the GPU, by the setting that would lower them."""
    learner, network = config.learner, config.network
    stored, frame = _stored_frames(config), _facts(config)
    chunk_bytes = _chunk_frames(config) * frame.nbytes
    compressed = min(stored * _compressed_bytes(config), config.replay.max_bytes or math.inf)
    size_key = "rollout.env_steps" if config.method.on_policy else "replay.capacity"
    host: dict[str, float] = {
        size_key: compressed * _copies(config) + stored * ROW_BYTES,
        "actors.envs": actor_count * config.actors.envs * (GAME_BYTES + chunk_bytes),
        "the processes (actors.count)": (
            RAY_BYTES + (actor_count + 2) * PROCESS_BYTES if config.runtime == "ray" else PROCESS_BYTES
        ),
    }
    on_gpu = (learner.device == "cuda") + (config.actors.device == "cuda") * (config.actors.count + 1)
    gpu = {
        "the processes (actors.device)": CONTEXT_BYTES
        * min(on_gpu, 1 if config.runtime == "serial" else on_gpu)
    }
    device = gpu if learner.device == "cuda" else host
    layers = PLANS[network.torso](
        config.env.stack, (HALVED_FRAME_SHAPE if config.halved else ATARI_FRAME_SHAPE)[0], network.channels
    )
    sample_bytes = 0.3e6 + ACTIVATION_BYTES * sum(each.outputs * each.side**2 for each in layers)
    device["learner.batch_size"] = learner.batch_size * sample_bytes
    if not excluded_by("trpo.fisher_samples", config):
        device["trpo.fisher_samples"] = 3 * min(config.trpo.fisher_samples, stored) * sample_bytes
    convolutions = sum(each.inputs * each.outputs * each.kernel**2 for each in layers)
    linear = (
        2 * layers[-1].outputs * layers[-1].side ** 2 + 19 * (network.atoms or network.bins or 1)
    ) * network.hidden
    device["the network (network.channels, network.hidden)"] = WEIGHT_BYTES * (
        convolutions + linear * (1 + bool(network.noisy))
    )
    if config.method.on_policy or learner.decode == "arrival":
        mirror_key = size_key if config.method.on_policy else "replay.capacity, with learner.decode=arrival"
        device[mirror_key] = device.get(mirror_key, 0) + stored * frame.nbytes
    else:
        host["learner.prefetch_samples"] = 6 * learner.prefetch_samples * frame.stack * frame.nbytes
    return host, gpu


def _compressed_bytes(config: Config) -> float:
    nbytes = _facts(config).nbytes
    return max(min(nbytes + 8, 300), COMPRESSED_SHARE * nbytes)


def _chunk_frames(config: Config) -> int:
    frame = _facts(config)
    return Layout.of(config, frame.stack, frame.nbytes).frames


def _stored_frames(config: Config) -> int:
    return config.chunk_slots * _chunk_frames(config)


def _mirror_bytes(config: Config, machine: Machine) -> float:
    """The room for decoded frames. A GPU has nothing else to hold but what the run itself needs."""
    if config.learner.device != "cuda":
        return MIRROR_SHARE * machine.memory_bytes
    others = [size for name, size in _memory_needs(config, 0)[1].items() if not name.startswith("replay.")]
    return GPU_SHARE * machine.gpu_bytes - sum(others)
