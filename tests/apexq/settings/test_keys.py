"""Changing a key that is accepted changes something."""

from functools import cache

import pytest

import apexq
from apexq.environments.tasks import make_task
from apexq.runtime.serial import SerialSystem
from apexq.settings import values as settings
from apexq.settings.resolve import GIVES_WAY, idle_because
from apexq.settings.scopes import KEYS
from tests.support.hosts import ROOT
from tests.support.runs import resolved
from tests.support.toys import ScriptedTask

SMALL = {
    "runtime": "serial",
    "learner.device": "cpu",
    "network.hidden": 8,
    "actors.envs": 2,
    "actors.chunk_length": 4,
}
SMALL |= {"learner.batch_size": 8, "eval.episodes": 2, "eval.max_episode_frames": 80, "stop.frames": 800}
REPLAY = {"replay.capacity": 64, "replay.warmup": 16, "replay.ratio": 2, "learner.prefetch_samples": 8}
PICTURES = {"network.channels": [4, 4, 4]}
CONTEXTS = {
    "fast": ("pong", "fast", REPLAY | PICTURES | {"learner.target_period": 3, "actors.epsilon": 0.9}),
    "recurrent": (
        "CartPole-v1",
        "r2d2",
        REPLAY
        | {
            "learner.target_period": 3,
            "learner.sequence": 4,
            "learner.burn_in": 2,
            "learner.munchausen": 0.5,
            "learner.loss": "huber",
            "learner.huber_delta": 0.1,
        },
    ),
    "dqn": (
        "pong",
        "dqn",
        REPLAY | PICTURES | {"learner.target_period": 3, "actors.anneal_env_steps": 40, "learner.lr": 0.01},
    ),
    "rainbow": ("pong", "rainbow", REPLAY | PICTURES | {"learner.target_period": 3}),
    "ppo": ("pong", "ppo", PICTURES | {"rollout.env_steps": 16, "learner.lr": 0.01}),
    "trpo": ("pong", "trpo", PICTURES | {"rollout.env_steps": 16}),
    "vector": (
        "CartPole-v1",
        "fast",
        REPLAY | {"learner.target_period": 3, "learner.huber_delta": 1, "actors.envs": 3},
    ),
    "discrete": ("Taxi-v4", "ppo", {"rollout.env_steps": 16, "ppo.objective": "kl_penalty"}),
}
OTHER = {
    "seed": 5,
    "env.mode": 1,
    "env.difficulty": 1,
    "env.stack": 2,
    "network.quantiles": 3,
    "network.bins": 11,
    "learner.lr_settle_updates": 2,
    "learner.td_lambda": 0.3,
    "learner.td_lambda_updates": 2,
    "learner.window": 2,
    "learner.sequence": 2,
    "learner.burn_in": 1,
    "learner.shift": 1,
    "env.max_episode_frames": 5,
    "network.torso": "impala",
    "network.channels": [2, 2, 2],
    "network.hidden": 6,
    "network.atoms": 5,
    "network.support": [-1, 1],
    "actors.count": 2,
    "actors.envs": 4,
    "actors.exploration": "anneal",
    "actors.epsilon": 0.2,
    "actors.ladder_exponent": 0,
    "actors.epsilon_final": 0.9,
    "actors.anneal_env_steps": 5,
    "actors.chunk_length": 2,
    "replay.capacity": 24,
    "replay.max_bytes": 100,
    "replay.warmup": 32,
    "replay.ratio": 4,
    "replay.beta_anneal_updates": 2,
    "learner.batch_size": 4,
    "learner.n_step": 2,
    "learner.loss": "squared",
    "learner.huber_delta": 1e-3,
    "learner.max_grad_norm": 1e-4,
    "learner.target_period": 2,
    "learner.target_tau": 0.5,
    "learner.average_updates": 7,
    "learner.prefetch_samples": 32,
    "rollout.env_steps": 24,
    "rollout.epochs": 1,
    "ppo.clip": 1e-4,
    "ppo.kl_target": 1e-12,
    "trpo.cg_iterations": 1,
    "trpo.fisher_samples": 4,
    "eval.max_episode_frames": 4,
    "eval.epsilon": 1,
}
SWAPS = {
    "unusual": True,
    "adam": "rmsprop",
    "rmsprop": "adam",
    "soap": "adam",
    "anneal": "ladder",
    "clip": "kl_penalty",
    "kl_penalty": "clip",
}
# These choose the game or the code, or change where and how fast the numbers come. Other tests cover each.
ELSEWHERE = {
    "algorithm",
    "runtime",
    "env.id",
    "network.encoder",
    "learner.objective",
    "learner.decode",
    "learner.precision",
}
ELSEWHERE |= {"actors.threads", "actors.device", "learner.device", "learner.threads", "learner.cuda_graph"}
ELSEWHERE |= {"init_from", "env.shaping", "env.kwargs", "env.action_masks", "learner.spare_threads"}
EMULATORS = {"env.sticky_actions", "env.max_noops", "env.max_episode_frames", "eval.max_episode_frames"}
EMULATORS |= {"env.full_actions", "env.mode", "env.difficulty", "env.ram", "env.stack"}


def outcome(config):
    """The learner's state, the priorities and the evaluator's actions after a few updates."""
    task = (
        ScriptedTask([30, 0, -2, 0, 0, 9], [2] * 19, lose_life_at=2, truncate=True)
        if config.env.atari
        else make_task(config)
    )
    system, actions = SerialSystem(config, task), []
    while system.advance().env_steps < 104:
        pass
    priorities = [] if config.method.on_policy else system.replay.cut().td_error.tolist()
    system._evaluator.watch = lambda step: actions.append(step.action)
    system.evaluate(system.policy(), 2)
    while system._evaluator.step() is None:
        pass
    return {name: each.tobytes() for name, each in system.learner.state().arrays.items()}, actions, priorities


@cache
def base(context):
    game, preset, changes = CONTEXTS[context]
    return apexq.config(game, SMALL | changes, preset=preset)


@pytest.mark.parametrize(
    "context",
    [
        name if name in ("fast", "discrete") else pytest.param(name, marks=pytest.mark.slow)
        for name in CONTEXTS
    ],
)
def test_each_key_changes_what_is_learned_or_is_refused(context):
    game, preset, changes = CONTEXTS[context]
    config, idle = base(context), []
    usual, values = outcome(config), settings.of(config)
    for key in (key for key, each in KEYS.items() if not each.incidental and key not in ELSEWHERE):
        value = values[key]
        other = (
            not value
            if isinstance(value, bool)
            else SWAPS.get(str(value)) or OTHER.get(key) or (value / 3 or 0.3)
        )
        if idle_because(key, config):
            if other != KEYS[key].neutral and not (key in GIVES_WAY and preset == "fast"):
                with pytest.raises(apexq.InputError, match=rf"{key}\b"):
                    apexq.config(game, SMALL | changes | {key: other}, preset=preset)
        elif key in ("env.clip_rewards", "network.small_rewards") and not config.env.atari:
            continue  # all their rewards are ±1
        elif (
            not (config.env.atari and key in EMULATORS)
            and outcome(settings.validate(values | {key: other})) == usual
        ):
            idle.append(key)
    assert not " ".join(idle)


@pytest.mark.parametrize(
    ("preset", "words", "cause"),
    [
        ("dqn", "replay.alpha=0.9", "replay.prioritized=false"),
        ("fast", "actors.epsilon_final=0.01", "actors.exploration=ladder"),
        ("apex", "replay.beta_final=0.5", "replay.beta_anneal_updates=null"),
        ("fast", "eval.confirm_episodes=5", "stop.score=null"),
        ("fast", "eval.time_share=0.5 eval.every_frames=9", "eval.every_frames=9"),
        ("fast", "runtime=serial recovery.hang_seconds=5", "runtime=serial"),
        ("fast", "runtime=serial dashboard=true", "runtime=serial"),
        ("fast", "env.id=CartPole-v1 eval.threads=2", "env.id=CartPole-v1"),
    ],
)
def test_an_idle_key_is_refused_with_its_switch(preset, words, cause):
    with pytest.raises(apexq.InputError, match=f"does not apply with {cause}"):
        resolved(words, preset=preset)


@pytest.mark.parametrize(
    "saved",
    sorted((ROOT / "tests/data").glob("**/config*.yaml")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_configs_that_earlier_versions_wrote_with_idle_keys_still_read_back(saved):
    config = settings.in_force(apexq.config(config=saved))
    assert all(config[key] == value for key, value in settings.from_file(saved).items() if key in config)


def test_an_idle_key_that_somebody_chose_is_refused_in_a_file_too(tmp_path):
    (tmp_path / "c.yaml").write_text("replay: {prioritized: false, alpha: 0.85}")
    with pytest.raises(apexq.InputError, match="does not apply"):
        apexq.config(config=tmp_path / "c.yaml")
