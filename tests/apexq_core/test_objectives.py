"""Objectives of one's own."""

import csv
import math
import re
import shutil

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import apexq
from apexq.storage.run_folder import RunFolder
from apexq_core.objectives import Batch
from examples import munchausen
from tests.support import commands
from tests.support.hosts import ROOT
from tests.support.roles import play, same
from tests.support.runs import onnx_model, train, weights
from tests.support.toys import ScriptedTask

HERE = __name__


class Twins(torch.nn.Module):
    """Two estimates for each action, a learned offset, and a count of its calls, which `value` reads."""

    width = 2

    def __init__(self, actions, spread=1.0):
        super().__init__()
        self.spread, self.offset = spread, torch.nn.Parameter(torch.zeros(actions))
        self.register_buffer("calls", torch.zeros(()))

    def value(self, estimates):
        return estimates.mean(dim=2) + self.offset + self.calls

    def forward(self, batch, online, target):
        self.calls += 1
        q = (online(batch.state) + self.offset[:, None])[torch.arange(len(batch.action)), batch.action]
        error = q - (batch.reward[:, None] + self.spread * torch.tensor([-1, 1]))
        return (
            error.square().mean(),
            error[:, 0],
            {"calls": self.calls, "gap": q[:, 1] - q[:, 0], "void": math.nan},
        )


def test_munchausen_by_hand():
    """The target network's policy is (¼, ¾) in both states."""
    q = {"now": torch.tensor([[0, math.log(3)]] * 2), "next": torch.tensor([[1, 1 + math.log(3)]] * 2)}
    batch = Batch("now", torch.tensor([0, 1]), torch.ones(2), torch.tensor([0.5, 0]), "next", torch.ones(2))
    _, errors, _ = munchausen.loss(batch, lambda _: torch.zeros(2, 2), q.get, alpha=0.5, tau=1, floor=-1)
    assert errors.tolist() == pytest.approx([1 - 0.5 + 0.5 * (1 + math.log(4)), 1 + 0.5 * math.log(0.75)])
    assert len((ROOT / "examples/munchausen.py").read_text().splitlines()) < 40


def test_an_objective_has_its_width_settings_state_and_metrics_through_a_resume_and_an_export(tmp_path):
    run = tmp_path / "run"
    train(
        "Sign",
        run,
        {
            "learner.objective": f"{HERE}:Twins",
            "objective.spread": 2,
            "learner.n_step": 1,
            "stop.frames": 2000,
        },
    )
    assert RunFolder(run).summary()["gap"] == pytest.approx(4, abs=0.3)
    summary = apexq.resume(run, {"stop.frames": 4000, "objective.spread": 0.5}, quiet=True)
    assert (
        summary["gap"] == pytest.approx(1, abs=0.3)
        and summary["void"] is None
        and summary["eval_score"] == 10
    )
    assert weights(run)["online.objective.rule.calls"] == summary["updates"]
    assert weights(run)["online.objective.rule.offset"].all()
    assert EventAccumulator(str(run)).Reload().Tensors("gap")[-1].step == summary["frames"]
    seen = np.array([[-1], [1]], np.float32)
    (exported,) = onnx_model(run, tmp_path, "latest").run(None, {"observations": seen})
    assert exported == pytest.approx(apexq.load_policy(run, checkpoint="latest").q_values(seen), abs=1e-3)
    assert exported == pytest.approx(np.eye(2) + summary["updates"] // 10 * 10, abs=0.3)


def test_the_built_in_objective_named_as_ones_own_gives_the_same_weights(tmp_path):
    train("CartPole-v1", tmp_path / "default")
    train(
        "CartPole-v1",
        tmp_path / "named",
        {"learner.objective": "apexq_core.losses.temporal_difference:TemporalDifference"},
    )
    assert same(weights(tmp_path / "default"), weights(tmp_path / "named"))


def doubled(batch, online, target):
    return online(batch.state).sum(dim=1), 2 * batch.reward


def augmented(batch, online, target):
    return online(batch.state.flip(-1)).sum(dim=1), 2 * batch.reward


@pytest.mark.parametrize("objective", [doubled, augmented])
def test_actors_take_first_priorities_from_it_unless_it_needs_whole_states(objective):
    task = ScriptedTask([1, 0, -1, 0, 1])
    _, plain = play({}, task, steps=20)
    (task := ScriptedTask([1, 0, -1, 0, 1])).spec = type(task.spec)(
        **vars(task.spec) | {"objective": objective}
    )
    torch.manual_seed(0)
    _, found = play({}, task, steps=20)
    expected = [2 * row["reward"] if objective is doubled else error for row, error, *_ in plain]
    assert len(found) > 10 and [error for _, error, *_ in found] == pytest.approx(expected)


def clashing(batch, online, target):
    return *doubled(batch, online, target), {"frames": 1}


def one_priority(batch, online, target):
    return online(batch.state).sum(), batch.reward.mean()


def broadcast(batch, online, target):
    return online(batch.state), batch.reward


class Forgetful:
    calls = 0

    def __call__(self, batch, online, target):
        self.calls += 1
        return doubled(batch, online, target)


class NoValue(Forgetful):
    width = 3


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("clashing", {}, "its metric 'frames' needs a name of its own"),
        ("one_priority", {}, "priorities should be one for each sample"),
        ("broadcast", {}, "the loss should be one number, or one for each sample"),
        ("Forgetful", {}, "self.calls changes as it trains"),
        ("NoValue", {}, "`value` should give [batch, actions]"),
        ("Twins", {"objective.spred": 1}, "no setting objective.spred; did you mean spread?"),
        ("Twins", {"network.atoms": 5}, "network.atoms does not apply with learner.objective="),
        ("missing", {}, "has no attribute 'missing'"),
        (None, {"objective.alpha": 1}, "objective.alpha does not apply with learner.objective=null"),
    ],
)
def test_a_mistake_in_an_objective_is_named_before_the_run_starts(name, changes, cause, tmp_path):
    with pytest.raises(apexq.InputError, match=re.escape(cause)):
        train("Sign", tmp_path / "run", changes | {"learner.objective": name and f"{HERE}:{name}"})
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_sweep_on_ray_varies_its_settings_and_every_update_is_its_own(tmp_path):
    shutil.copy(ROOT / "examples/munchausen.py", tmp_path)
    words = [
        "tests.support.envs:Sign",
        "learner.objective=munchausen:loss",
        "stop.frames=6000",
        "learner.n_step=1",
    ]
    done = commands.apexq("sweep", *words, "--vary", "objective.floor=-0.01,-0.5", "--out", "s", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with (tmp_path / "s/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sorted((row["objective.floor"], row["score"]) for row in rows) == [
        ("-0.01", "10.0"),
        ("-0.5", "10.0"),
    ]
    for row in rows:
        lines = [line for line in RunFolder(tmp_path / "s" / row["run"]).metrics if line["updates"]]
        assert lines and all(float(row["objective.floor"]) - 1e-6 <= line["bonus"] < 0 for line in lines)
