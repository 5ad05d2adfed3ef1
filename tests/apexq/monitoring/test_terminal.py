"""What the live display says."""

import pytest

from apexq.monitoring.metrics import METRICS
from apexq.monitoring.terminal import fields
from tests.support.runs import resolved

LINE = dict.fromkeys(METRICS, 0) | {
    "status": "running",
    "actors": 1,
    "frames": 400_000,
    "frames_per_second": 2500,
}
LINE |= {"eval_score": 3, "train_score": -5, "seconds": 180}
EVALUATING = {"finished": 12, "episodes": 30, "env_steps": 4200, "confirming": True}


@pytest.mark.parametrize(
    ("words", "changes", "row", "text"),
    [
        ("", {"actor_wait": 0.65}, "bottleneck", "the learner (actors idle 65% of the time)"),
        ("", {"learner_wait": 0.2}, "bottleneck", "the actors (learner idle 20% of the time)"),
        ("", {"loss": None, "replay_size": 1200}, "bottleneck", "filling the replay: 1,200 of 4,000"),
        ("stop.score=18", {}, "goal", "a score of 18 over 30 episodes; 15 to go"),
        ("stop.frames=1e6", {}, "goal", "1,000,000 frames; 40% done, about 0:04:00 left"),
        ("stop.minutes=4", {}, "goal", "4 minutes; 75% done, about 0:01:00 left"),
        ("", {}, "score", "3.0 in evaluation, -5.0 while exploring"),
        (
            "",
            {"evaluating": EVALUATING},
            "evaluating",
            "12 of 30 episodes done to confirm a score, 4,200 steps",
        ),
    ],
)
def test_a_row_says_what_it_means(words, changes, row, text):
    assert fields(LINE | changes, resolved(words))[row] == text
