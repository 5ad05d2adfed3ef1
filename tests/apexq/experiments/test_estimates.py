"""The statistics across games, beside what rliable gave on the same scores."""

import json

import numpy as np
import pytest

from apexq.experiments import estimates
from tests.support.hosts import ROOT

RLIABLE = json.loads((ROOT / "tests/data/rliable.json").read_text())
X, Y = (list(np.array(RLIABLE[name]).T) for name in "xy")


def assert_agrees(ours, theirs, slack=0):
    """The ends of an interval are drawn at random, so they agree to a tenth of its width."""
    (value, ends), (right, right_ends) = ours, map(np.array, theirs)
    assert value == pytest.approx(right, abs=1e-6)
    assert (abs(ends - right_ends) <= 0.1 * (right_ends[1] - right_ends[0]) + slack).all()


@pytest.mark.parametrize("name", ["IQM", "Median", "Mean"])
def test_an_aggregate_is_rliables(name):
    assert_agrees(estimates.aggregate(X)[name], RLIABLE["aggregates"][name])
    values, ends = estimates.aggregate_curves([np.column_stack([0 * game, game]) for game in X])[name]
    assert_agrees((values[1], ends[:, 1]), RLIABLE["aggregates"][name])
    assert [values[0], *ends[:, 0]] == [0, 0, 0]


def test_the_profile_is_rliables():
    one_run = 1.001 / np.size(X)
    assert_agrees(estimates.profile(X, np.array(RLIABLE["thresholds"])), RLIABLE["profile"], one_run)


def test_the_probability_of_improvement_is_rliables():
    assert_agrees(estimates.improvement(X, Y), RLIABLE["improvement"])


def test_only_a_games_own_runs_are_resampled_and_games_may_have_unequal_counts():
    games = [np.array(each, float) for each in ([0], [1, 1], [2, 2, 2], [900, 900])]
    found = {name: [value, *ends] for name, (value, ends) in estimates.aggregate(games).items()}
    assert found == {"IQM": [1.75] * 3, "Median": [1.5] * 3, "Mean": [225.75] * 3}
    assert estimates.aggregate([np.array([1]), np.array([3])])["IQM"] == (2, None)
    assert estimates.improvement([np.array([1, 2])], [np.array([1])]) == (0.75, None)
