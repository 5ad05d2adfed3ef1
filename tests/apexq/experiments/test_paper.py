"""Groups, published curves, and the files that `report --figures` writes."""

import json
import shutil
from xml.etree import ElementTree

import pytest

import apexq
from apexq.environments.names import random_and_human
from apexq.experiments import published
from apexq.monitoring import drawing
from apexq.settings.machine import Machine
from apexq.storage.run_folder import RunFolder
from apexq.training import provenance
from benchmarks import yardstick
from benchmarks.reports import made_up_run
from tests.support.hosts import ROOT
from tests.support.reports import HOSTILE, table, text_of


def add(path, game, level, changes=None, preset="fast"):
    """A run that ends at that human-normalised score."""
    config, (random, human) = apexq.config(game, changes, preset=preset), random_and_human(game)
    made_up_run(path, config, lines=20, final_score=random + level * (human - random))
    call = provenance.Call(["train", game], {"preset": preset}, changes or {})
    RunFolder(path).add_start(provenance.record(call, config, Machine(2, 10**9)))


def groups(runs, **options):
    apexq.report(runs, runs / "table.csv", **options)
    return {row["run"]: row["group"] for row in table(runs / "table.csv")}


def test_groups_are_named_by_preset_and_what_differs_and_never_mix_protocols(tmp_path):
    add(tmp_path / "x/a", "pong", 1, {"learner.lr": 0.25})
    add(tmp_path / "x/b", "pong", 1, {"learner.lr": 0.5})
    add(tmp_path / "x/c", "qbert", 1, {"learner.lr": 0.5, "seed": 1})
    add(tmp_path / "y/d", "pong", 1, preset="dqn")
    assert groups(tmp_path) == {
        "x/a": "fast, learner.lr=0.25",
        **dict.fromkeys(["x/b", "x/c"], "fast, learner.lr=0.5"),
        "y/d": "dqn",
    }
    assert list(groups(tmp_path, by="preset").values()) == ["fast", "fast", "fast", "dqn"]
    assert groups(tmp_path, by="folder, seed")["x/c"] == "x, seed=1"
    add(tmp_path / "y/e", "pong", 1, {"env.sticky_actions": 0.25}, "dqn")
    found = groups(tmp_path, by="folder")
    assert [found["y/d"], found["y/e"]] == ["y, env.sticky_actions=0.0", "y, env.sticky_actions=0.25"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": "presett"}, "did you mean preset"),
        ({"published": "DQN"}, "choose from Dopamine DQN"),
        ({"format": "png"}, "should be svg or pdf"),
        ({"figures": ROOT / "LICENSE"}, "cannot write"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(apexq.InputError, match=cause):
        apexq.report(ROOT / "tests/data/run_format_3", **options)


def test_the_files_hold_the_figures_and_their_numbers_on_the_games_that_groups_share(tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "paper"
    for seed, level in enumerate([1, 3]):
        add(runs / HOSTILE / str(seed), "pong", level, {"seed": seed})
        add(runs / "_b\x01" / str(seed), "pong", level - 1, {"seed": seed})
    add(runs / HOSTILE / "qbert", "qbert", 100)
    page = text_of(apexq.report(runs, figures=out, by="folder", published="btr")._page)

    assert "not every group has a score on them: qbert" in page and "unlike some or all" in page
    assert "71cf61a" in page and "Dopamine" not in page
    assert [(row["name"], float(row["human-normalised score"])) for row in table(out / "mean.csv")] == [
        (f"'{HOSTILE}", pytest.approx(2)),
        ("_b\x01", pytest.approx(1)),
    ]
    for against, end in (("frames", 200e6), ("time", 100)):
        last = table(out / f"iqm-{against}.csv")[-1]
        assert [float(value) for value in list(last.values())[3:]] == pytest.approx([end, 1, 0, 2])
    assert [float(row["probability"]) for row in table(out / "improvement.csv")] == [0.25]
    theirs = [row for row in table(out / "games/pong-score-frames.csv") if row["kind"] == "published"]
    assert [(row["curve"], float(row["frames"]), float(row["score"])) for row in theirs] == [
        ("BTR (sticky actions)", row["frames"], row["score"])
        for row in published.published_rows()
        if (row["agent"], row["game"]) == ("BTR", "pong")
    ]
    assert len({row["curve"] for row in table(out / "learning_rate.csv")}) == 5
    assert "71cf61a" in (out / "protocols.csv").read_text()
    figures = {path.with_suffix("") for path in out.rglob("*.svg")}
    assert figures | {out / "protocols"} == {path.with_suffix("") for path in out.rglob("*.csv")}
    text = " ".join(ElementTree.parse(out / "games/pong-score-frames.svg").getroot().itertext())
    assert all(word in text for word in [*HOSTILE.split()[::5], "$x^{$", "_b?", "human", "random", "BTR"])


def test_runs_of_every_format_are_reported_though_they_lack_provenance_and_schedules(tmp_path):
    for version in (1, 2, 3):
        shutil.copytree(ROOT / f"tests/data/run_format_{version}", tmp_path / str(version))
    page = text_of(apexq.report(tmp_path, tmp_path / "table.csv")._page)
    assert page.count("Not recorded") == 3 and "Schedules" not in page and "Dopamine" not in page
    assert [row["score"] for row in table(tmp_path / "table.csv")] == ["-2.0"] * 3


def test_a_kept_evaluation_counts_only_under_the_runs_protocol_and_with_as_many_episodes(tmp_path):
    add(tmp_path, "pong", 1)
    rules = {"name": "", "sticky_actions": 0, "max_noops": 30, "frame_skip": 4, "epsilon": 0.001}
    rules |= {"max_episode_frames": 108_000, "seed": 7}

    def keep(mean, episodes, updates=20, **changes):
        result = {
            "checkpoint": "latest",
            "updates": updates,
            "frames": 10**7 * updates,
            "seconds": 5 * updates,
        }
        result |= {"mean": mean, "scores": [mean] * episodes, "interval": None, "protocol": rules | changes}
        RunFolder(tmp_path).evaluations.keep(result)
        report = apexq.report(tmp_path)
        return report._table()[0]["score"], report

    assert keep(-5, 30, sticky_actions=0.25)[0] == keep(-6, 2)[0] == pytest.approx(14.6)
    assert keep(3, 30)[0] == keep(4, 10)[0] == 3
    report = keep(-9, 1, updates=2)[1]
    assert report._games[0].scores["score-frames"].series[0].curve.y[0] == -9
    page = text_of(report._page)
    assert "sticky actions at 0.25" in page and (page.count("frames yes"), page.count("frames no")) == (2, 3)


def test_the_plain_figure_has_the_published_iqms_and_draws_ours_as_far_as_all_its_runs_go(tmp_path):
    rows = [
        {"agent": "ours", "game": game, "seed": 0, "frames": frames, "score": str(random_and_human(game)[1])}
        for game in yardstick.GAMES
        for frames in (2e6, 4e6, *([8e6] if game == "qbert" else []))
    ]
    figure = published.iqm_figure(rows, ["Dopamine IQN", "DreamerV3"])
    ends = [line.get_xydata()[-1].tolist() for line in figure.axes[0].lines[:3]]
    assert ends == [[4e6, pytest.approx(iqm, abs=0.005)] for iqm in (1, 0.24, 0.54)]
    drawing.save(figure, tmp_path / "iqm.pdf")
    assert b"/FontFile2" in (tmp_path / "iqm.pdf").read_bytes()  # TrueType, which journals take


@pytest.mark.slow
def test_a_notebook_updates_one_table_and_displays_the_report(tmp_path, monkeypatch):
    from jupyter_client.manager import run_kernel

    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    settings = {"runtime": "serial", "stop.frames": 1500, "log_seconds": 0.01, "eval.episodes": 1}
    code = f"import apexq; apexq.train('CartPole-v1', {json.dumps(settings)}, out='run'); apexq.report('run')"
    shown = []
    with run_kernel(cwd=tmp_path) as kernel:
        assert kernel.execute_interactive(code, output_hook=shown.append)["content"]["status"] == "ok"
    first, *updates, result = [each for each in shown if "data" in each["content"]]
    assert first["msg_type"] == "display_data"
    assert {each["msg_type"] for each in updates} == {"update_display_data"}
    assert "100% done" in updates[-1]["content"]["data"]["text/html"]
    assert "&lt;h3&gt;CartPole-v1" in result["content"]["data"]["text/html"]
    assert "bottleneck" not in "".join(each["content"].get("text", "") for each in shown)
