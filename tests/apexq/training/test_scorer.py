"""Which policy is kept as the best, on scripted scores."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import apexq
from apexq.runtime.system import Played
from apexq.settings.machine import Machine
from apexq.storage.records import Score
from apexq.storage.run_folder import RunFolder
from apexq.training.resuming import Past
from apexq.training.run import Run
from apexq.training.scorer import Scorer
from apexq_core.messages import LearnerStats, Version, Weights
from tests.support.runs import train
from tests.support.toys import tiny


@pytest.mark.parametrize(
    ("best", "changes", "means", "asked", "kept"),
    [
        ((458, 30), {"eval.episodes": 1}, [500, 336], [1, 30], None),
        ((458, 30), {"eval.episodes": 5}, [500, 470], [5, 30], (470, 30)),
        ((458, 30), {"eval.episodes": 5}, [400], [5], None),
        ((458, 5), {"eval.episodes": 5}, [460], [5], (460, 5)),
        ((500, 5), {"eval.episodes": 5, "stop.score": 475}, [480, 478], [5, 30], (478, 30)),
        ((460, 50), {"eval.episodes": 5, "stop.score": 475}, [480, 478], [5, 50], (478, 50)),
        ((490, 30), {"eval.episodes": 5, "stop.score": 475}, [480, 478], [5, 30], None),
    ],
)
def test_the_best_is_replaced_only_on_as_many_episodes_and_a_confirmed_policy_is_kept(
    best, changes, means, asked, kept, tmp_path
):
    config, requests, means = tiny(changes), [], iter(means)
    folder = RunFolder.create(tmp_path, config)
    run = Run(config, folder, Machine(2, 10**9), Past(best=Score(best[0], [best[0]] * best[1], 0, 0, 0)))
    run.now = replace(run.now, learner=LearnerStats(1))
    system = SimpleNamespace(
        policy=lambda: Weights(Version(0, 1), {}),
        evaluate=lambda _, episodes: requests.append(episodes),
        played=lambda: Played([next(means)] * requests[-1], 0),
    )
    scorer = Scorer(run, system)
    scorer.start_if_due()
    while scorer.busy:
        scorer.collect()
    saved = folder.checkpoints.best()
    assert (requests, saved and (saved[1].mean, len(saved[1].scores))) == (asked, kept)
    assert scorer.reached == ("stop.score" in changes)


def test_evaluations_come_at_each_multiple_of_every_frames_across_a_resume(tmp_path):
    train("CartPole-v1", tmp_path, {"eval.every_frames": 300, "stop.frames": 900})
    apexq.resume(tmp_path, {"stop.frames": 1500}, quiet=True)
    frames = [line["evaluation"]["frames"] for line in RunFolder(tmp_path).metrics if "evaluation" in line]
    assert frames == pytest.approx([300, 600, 900, 1200, 1500], abs=20)
