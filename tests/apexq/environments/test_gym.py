"""Gymnasium's environments, and users' own environments and networks."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import apexq
from actors.actor import Actor
from apexq.environments.tasks import make_task
from apexq.storage.run_folder import RunFolder
from apexq_core.chunk import Codec, Layout
from apexq_core.messages import Version, Weights
from tests.support import commands
from tests.support.hosts import ROOT
from tests.support.runs import QUICK, onnx_model


class Counter(gymnasium.Env):
    """Pays 5 a step and shows the step's number everywhere, in one array that it reuses."""

    action_space = spaces.Discrete(2, start=-1)

    def __init__(self, space):
        self.observation_space, self.shown = space, np.zeros(space.shape, space.dtype)

    def reset(self, *, seed=None, options=None):
        self.shown[...] = 3
        return self.shown, {}

    def step(self, action):
        assert action in (-1, 0)
        self.shown += 1
        return self.shown, 5.0, bool(self.shown.max() == 9), False, {}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (20, 30, 3), np.uint8),
        spaces.Box(0, 255, (3, 70, 65), np.uint8),
        spaces.Box(0, 255, (5, 5), np.uint8),
        spaces.Box(0, 9, (6, 5, 7), np.float32),
        spaces.Box(0, 9, (3,), np.float64),
        spaces.Box(0, 9, (2, 3), np.int32),
        spaces.Discrete(7, start=3),
    ],
    ids=str,
)
def test_observations_and_rewards_arrive_untouched_and_the_policy_takes_them(space, register, tmp_path):
    changes = QUICK | {
        "learner.n_step": 1,
        "actors.envs": 1,
        "actors.chunk_length": 8,
        "replay.capacity": 500,
    }
    changes |= {
        "replay.warmup": 50,
        "stop.frames": 100,
        "learner.batch_size": 8,
        "learner.prefetch_samples": 8,
    }
    config = apexq.config(name := register(Counter, space=space), changes)
    task = make_task(config)
    actor = Actor(config, task, 0)
    actor.load(Weights(Version(0, 1), actor.online.arrays()))
    chunks = [each for _ in range(20) if (each := actor.step())][1]
    frames = np.empty((Layout.of(config, 1).frames, *task.spec.frame_shape), np.uint8)
    Codec().decode(chunks.blocks.data, frames)
    values = frames.view(task.spec.observation.dtype)[:, 0]
    assert values.shape[1] == np.prod(space.shape) and (values == values[:, :1]).all()
    assert set(values[:, 0]) == set(range(3, 10))
    assert set(chunks.rows["reward"][chunks.rows["span"] > 0]) == {5}

    summary = apexq.train(name, changes, out=tmp_path, quiet=True)
    assert (summary["eval_score"], summary["frames"]) == (30, summary["env_steps"])
    policy, observations = apexq.load_policy(tmp_path), np.stack([space.sample() for _ in range(4)])
    actor.online.load_arrays(RunFolder(tmp_path).checkpoints.policy("best")[1].arrays)
    acted = actor.online(torch.tensor(task.spec.observation.frames(observations))[:, None])
    assert policy.q_values(observations) == pytest.approx(acted.numpy(), abs=1e-5)
    assert policy(observations[0]) == acted[0].argmax() - 1


@pytest.mark.parametrize("game", ["CartPole-v1", "FrozenLake-v1"])
def test_the_onnx_model_of_a_small_task_has_its_scaling_inside(game, tmp_path):
    apexq.train(game, QUICK | {"stop.frames": 4000}, out=tmp_path / "run", quiet=True)
    model, env = onnx_model(tmp_path / "run", tmp_path), gymnasium.make(game)
    observations = np.array([env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(3))])
    expected = apexq.load_policy(tmp_path / "run").q_values(observations)
    assert model.run(None, {"observations": observations})[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("game", "changes", "cause"),
    [
        ("Pendulum-v1", {}, "its actions are Box"),
        ("tests.support.envs:Wordy", {}, "its observations are Text"),
        ("CartPole-v9", {}, "did you mean CartPole-v"),
        ("cartpole", {}, "did you mean CartPole-v"),
        ("nowhere:make", {}, "No module named 'nowhere'"),
        ("json:nothing", {}, "no attribute 'nothing'"),
        ("builtins:dict", {}, "should make a gymnasium.Env, not dict"),
        ("learner:make", {}, "please rename yours"),
        (
            "CartPole-v1",
            {"env.sticky_actions": 0.25},
            "env.sticky_actions does not apply with env.id=CartPole-v1",
        ),
        ("CartPole-v1", {"network.encoder": "builtins:str"}, "network.encoder=builtins:str: TypeError"),
        ("pong", {"network.encoder": "torch:nothing"}, "no attribute 'nothing'"),
    ],
)
def test_what_is_unsupported_is_refused_before_anything_is_written(game, changes, cause, tmp_path):
    with pytest.raises(apexq.InputError, match=cause):
        apexq.train(game, changes, out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_example_learns_with_its_own_network_and_every_command_takes_it(tmp_path):
    shutil.copy(ROOT / "examples/catch.py", tmp_path)

    def command(*words):
        done = commands.apexq(*words, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    command("train", "catch:make", "network.encoder=catch:encoder", "runtime=serial", "stop.frames=15000")
    (run,) = (tmp_path / "runs").iterdir()
    result = json.loads(command("eval", run, "--json"))
    assert result["mean"] > 0.9
    assert result["value"]["predicted"] == pytest.approx(result["value"]["monte_carlo"], abs=0.15)
    assert "score 1" in command("video", run, "--out", "catch.gif")
    command("export", run, "--out", "catch.onnx")
    assert b'["LEFT", "STAY", "RIGHT"]' in (tmp_path / "catch.onnx").read_bytes()
    (tmp_path / "catch.py").write_text((tmp_path / "catch.py").read_text().replace("SIZE = 7", "SIZE = 11"))
    done = commands.apexq("resume", run, "stop.frames=20000", cwd=tmp_path)
    assert done.returncode == 2 and "catch:make or catch:encoder has changed" in done.stderr


def test_an_atari_game_takes_an_own_network(tmp_path, monkeypatch):
    (tmp_path / "pooled.py").write_text(
        "import torch\ndef make(shape): return torch.nn.AvgPool2d(shape[1] // 4)"
    )
    monkeypatch.chdir(tmp_path)
    changes = {"network.encoder": "pooled:make", "actors.envs": 2, "replay.warmup": 100, "stop.frames": 1500}
    summary = apexq.train("pong", QUICK | changes | {"eval.max_episode_frames": 40}, quiet=True)
    state = RunFolder(tmp_path / summary["run"]).checkpoints.latest().learner
    assert summary["updates"] and state.arrays["online.hidden.weight"].shape == (256, 4 * 4 * 4)
