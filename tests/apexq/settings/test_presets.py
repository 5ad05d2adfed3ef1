"""Every preset through the commands, and the keys that each method takes."""

import numpy as np
import pytest
from ruamel.yaml import YAML

import apexq
from apexq.playing.agent import Agent
from apexq.playing.evaluation import play
from apexq.settings import values as settings
from apexq.settings.resolve import PRESETS
from apexq.storage.run_folder import RunFolder
from apexq_core.task import Spec, Task
from tests.support.runs import LAPTOP, QUICK, SERVER, onnx_model, resolved, run
from tests.support.toys import SEED, Toys


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "changes"),
    [*((preset, {}) for preset in PRESETS), ("ppo", {"ppo.objective": "kl_penalty"})],
    ids=str,
)
def test_every_preset_learns_cartpole_across_a_resume_and_exports_its_policy(preset, changes, tmp_path):
    """Single evaluations swing widely, so this takes the mean of all after the resume. Chance scores 22."""
    run = tmp_path / "run"
    changes = QUICK | changes | {"learner.lr_decay": False, "eval.every_frames": 2000, "eval.episodes": 4}
    first = apexq.train(
        "CartPole-v1", changes | {"seed": SEED, "stop.frames": 16_000}, preset=preset, out=run, quiet=True
    )
    apexq.resume(run, {"stop.frames": 32_000}, quiet=True)
    scores = [line["evaluation"] for line in RunFolder(run).metrics if "evaluation" in line]
    later = [each["mean"] for each in scores if each["updates"] > first["updates"]]
    print(f"{preset}: {np.mean(later):.0f}")
    assert len(later) >= 7 and np.mean(later) > 100
    if preset == "r2d2":  # its export takes a memory too; see test_sequences.py
        return

    steps = []
    play(Agent.of(run, None, "best", episodes=2), steps.append)
    seen = np.concatenate([step.before.frame[0].view(np.float32) for step in steps])
    (exported,) = onnx_model(run, tmp_path).run(None, {"observations": seen})
    assert exported == pytest.approx(np.array([step.q for step in steps]), abs=1e-3)
    assert (exported.argmax(axis=1) == [step.action for step in steps]).mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "preset", "goal"), [("Acrobot-v1", "ppo", -150), ("FrozenLake-v1", "fast", 0.5)]
)
def test_the_settings_for_small_tasks_solve_others_than_cartpole(game, preset, goal, tmp_path):
    """Chance scores about -500 and 0.01. The goal must be confirmed on 60 fresh episodes."""
    changes = {"seed": SEED, "stop.score": goal, "eval.every_frames": 10_000, "eval.confirm_episodes": 60}
    assert (
        apexq.train(game, QUICK | changes, preset=preset, out=tmp_path, quiet=True)["stopped_by"] == "score"
    )


class Passing:
    """A ball crosses a cluttered screen. The second action must name its way, and is paid two steps later.

    The ball starts anywhere and wraps around, so no single frame gives the answer.
    """

    CLUTTER = np.random.default_rng(0).integers(150, size=(21, 21), dtype=np.uint8).repeat(4, 0).repeat(4, 1)

    def begin(self):
        self.time, self.place, self.way = 0, self.rng.integers(4), self.rng.integers(2)
        return self.frame()

    def step(self, action):
        self.time, self.place = self.time + 1, (self.place + 2 * self.way - 1) % 4
        if self.time == 2:
            self.right = action == self.way
        return self.frame(), 10.0 * (self.time == 4 and self.right), self.time == 4, False, 3

    def frame(self):
        frame = self.CLUTTER.copy()
        frame[36:48, 16 + 16 * self.place : 24 + 16 * self.place] = 255
        return frame


class PassingTask(Task):
    spec = None

    def __init__(self, stack):
        self.spec = Spec((84, 84), stack, actions=2)

    def make(self, count, threads, max_episode_frames):
        return Toys([Passing() for _ in range(count)])


@pytest.mark.parametrize(("stack", "learns"), [(4, True), (1, False)], ids=["default", "blind to motion"])
def test_the_default_atari_path_learns_a_picture_game(stack, learns, tmp_path):
    """The network, its input, the precision and the returns are the preset's. Chance scores 5."""
    sizes = {"replay.warmup": 1000, "replay.ratio": 12, "stop.frames": 16_000, "eval.episodes": 200}
    config = apexq.config(
        "pong", QUICK | sizes | {"seed": SEED, "actors.envs": 16, "actors.chunk_length": 16}
    )
    score = run(config, PassingTask(stack), tmp_path)["eval_score"]
    print(f"stack {stack}: {score}")
    assert score > 8.5 if learns else score < 6.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "changes", "output"),
    [
        ("rainbow", {"network.torso": "impala", "replay.warmup": 100, "replay.capacity": 1000}, "q_values"),
        ("ppo", {"rollout.env_steps": 64}, "log_probs"),
        ("trpo", {"rollout.env_steps": 64}, "log_probs"),
    ],
)
def test_each_method_trains_plays_and_exports_on_atari(preset, changes, output, tmp_path):
    changes = changes | {"network.channels": [4, 4, 4], "network.hidden": 8, "learner.batch_size": 32}
    changes |= {
        "actors.envs": 2,
        "actors.chunk_length": 16,
        "eval.episodes": 1,
        "eval.max_episode_frames": 80,
    }
    run = tmp_path / "run"
    first = apexq.train("pong", QUICK | changes | {"stop.frames": 600}, preset=preset, out=run, quiet=True)
    assert 0 < first["updates"] < apexq.resume(run, {"stop.frames": 1400}, quiet=True)["updates"]
    steps = []
    play(Agent.of(run, {"learner.precision": "float32"}, "best"), steps.append)
    stack = np.concatenate([step.before.frame for step in steps[-4:]])
    assert steps[-1].q == pytest.approx(apexq.load_policy(run).q_values(stack), abs=1e-5)
    assert apexq.video(run, tmp_path / "pong.gif", seconds=1)["env_steps"] == 15
    apexq.report(run, tmp_path / "report.html")
    batch = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    (found,) = onnx_model(run, tmp_path).run([output], {"observations": batch})
    assert found == pytest.approx(apexq.load_policy(run).q_values(batch), abs=1e-4)


def test_rainbow_has_its_six_components():
    config = resolved("", preset="rainbow")
    network, learner = config.network, config.learner
    assert learner.double and network.dueling and config.replay.prioritized and network.noisy
    assert (learner.n_step, network.atoms, network.support) == (3, 51, (-10, 10))


@pytest.mark.parametrize("machine", [LAPTOP, SERVER])
def test_the_machine_does_not_change_the_rollout(machine):
    config = resolved("", machine, "ppo")
    assert config.rollout_calls * config.actors.envs * config.actors.chunk_length == 8 * 128


def test_an_algorithm_alone_brings_its_preset():
    assert resolved("algorithm=trpo") == resolved("", preset="trpo")


@pytest.mark.parametrize(
    ("preset", "words", "cause"),
    [
        ("ppo", "replay.capacity=5000", "replay.capacity does not apply with algorithm=ppo"),
        ("ppo", "network.noisy=true", "network.noisy does not apply with algorithm=ppo"),
        ("ppo", "learner.n_step=1", "learner.n_step does not apply"),
        ("ppo", "trpo.max_kl=0.1", "trpo.max_kl does not apply"),
        ("ppo", "ppo.kl_target=0.1", "ppo.kl_target does not apply with ppo.objective=clip"),
        ("ppo", "ppo.objective=kl_penalty ppo.clip=0.2", "ppo.clip does not apply"),
        ("ppo", "eval.epsilon=0.1", "eval.epsilon does not apply with eval.greedy=false"),
        ("ppo", "learner.batch_size=2048", "the rollout's 1024 env steps"),
        ("ppo", "stop.frames=null", "learner.lr_decay=true needs stop.frames"),
        ("trpo", "ppo.clip=0.2", "ppo.clip does not apply with algorithm=trpo"),
        ("fast", "rollout.gae_lambda=1", "rollout.gae_lambda does not apply with algorithm=dqn"),
        ("fast", "network.support=[0,1]", "network.support does not apply with network.atoms=null"),
        ("fast", "learner.target_tau=0.1 learner.target_period=5", "learner.target_period does not apply"),
        ("fast", "learner.loss=squared learner.huber_delta=2", "learner.huber_delta does not apply"),
        ("rainbow", "actors.epsilon=0.1", "actors.epsilon does not apply with network.noisy=true"),
        ("rainbow", "learner.loss=squared", "learner.loss does not apply with network.atoms=51"),
        ("rainbow", "network.support=[1,1]", "lowest, highest"),
        ("rainbow", "algorithm=ppo", "use --preset ppo"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused(preset, words, cause):
    with pytest.raises(apexq.InputError, match=cause):
        resolved(words, preset=preset)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_saved_config_reads_back_under_the_default_preset(preset, tmp_path):
    config = apexq.config("qbert", preset=preset)
    (tmp_path / "config.yaml").write_text(text := settings.to_yaml(config))
    assert ("replay" in YAML().load(text)) != config.method.on_policy
    assert settings.in_force(apexq.config(config=tmp_path / "config.yaml")) == settings.in_force(config)


def test_a_switch_on_the_command_line_overrides_a_files_keys_that_it_makes_idle(tmp_path):
    (tmp_path / "config.yaml").write_text("actors.epsilon: 0.3")
    assert apexq.config("pong", {"network.noisy": True}, config=tmp_path / "config.yaml").network.noisy
