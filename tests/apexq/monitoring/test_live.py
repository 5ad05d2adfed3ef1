"""The page that Ray's dashboard embeds. Tests of whole runs on Ray watch it in a browser."""

import http.client
import os
import re
import shutil
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from apexq.monitoring import dashboard
from apexq.monitoring.live_server import linked_runs, serving
from apexq.monitoring.metrics import Meter
from apexq.runtime.system import ActorPlace, Snapshot
from apexq.storage.records import Totals
from apexq.storage.run_folder import RunFolder
from apexq_core.messages import ActorStats, LearnerStats, ReplayStats
from tests.support.hosts import ROOT
from tests.support.reports import HOSTILE, text_of
from tests.support.runs import resolved


def ask(address, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def test_a_clusters_page_shows_the_live_run_follows_it_and_only_reads(tmp_path, monkeypatch):
    monkeypatch.setenv(dashboard.WATCHED, str(watched := tmp_path / "watched"))
    live, old = (
        RunFolder(shutil.copytree(ROOT / f"tests/data/run_format_{version}", tmp_path / name))
        for version, name in ((3, "live"), (1, "old"))
    )
    with serving(lambda: linked_runs(watched)) as address, closing(live):
        assert "No run has started yet" in ask(address, "/")[1]
        live.lock()
        dashboard.Link(old, "old@1").follow()
        (link := dashboard.Link(live, "live@1")).follow()
        live.path.rename(tmp_path / HOSTILE)
        link.follow()
        page = ask(address, "/d/apexq/?theme=dark")[1]
        assert (
            HOSTILE in text_of(page) and "<img" not in page and "://" not in page and "?run=old%401" in page
        )
        titles = set(re.findall(r"<figcaption>(.*?)<", ask(address, "/?run=old%401")[1]))
        assert titles >= {"Score", "Loss", "Values", "Transitions in the replay"} and "Entropy" not in titles
        assert "There is no run ../old" in ask(address, "/?run=../old")[1]
        assert ask(address, "/d-solo/apexq/x?panelId=41")[1].count("<svg") == 1
        assert ask(address, "/config.yaml")[0] == 404
        assert ask(address, "/", "POST")[0] == 501
        assert ask(address, "/", Host="elsewhere.example")[0] == 403


def test_a_grafana_that_ray_is_told_of_is_left_in_place(tmp_path, monkeypatch):
    config, folder = resolved("dashboard=true"), RunFolder(tmp_path)
    with dashboard.own_page(config, folder) as address:
        assert os.environ[dashboard.GRAFANA] == address and ask(address, "/api/health")[0] == 200
    assert dashboard.GRAFANA not in os.environ
    monkeypatch.setenv(dashboard.GRAFANA, "http://127.0.0.1:1")
    with dashboard.own_page(config, folder) as address:
        assert (address, os.environ[dashboard.GRAFANA]) == (None, "http://127.0.0.1:1")


def test_each_actor_has_its_own_rates_which_begin_anew_with_a_restart():
    meter = Meter(resolved(""))
    for seconds, env_steps, places in (
        (1, [10, 500], [("actor-0", 0, 1), ("actor-2", 0, 0)]),
        (3, [110, 7], [("actor-0", 0, 1.5), ("actor-2", 1, 0)]),
    ):
        actors = [ActorStats(each, scores=[1, 2], update=4) for each in env_steps]
        now = Snapshot(actors, [ActorPlace(*each) for each in places], learner=LearnerStats(9))
        meter.line(Totals(seconds), now)
    assert [list(row.values()) for row in meter.each_actor()] == [
        ["actor-0", 440, 200, 0.25, 0, 1.5, 5, 0],
        ["actor-2", 28, None, None, 0, 1.5, 5, 1],
    ]


@pytest.mark.parametrize(
    ("preset", "words", "epsilon"),
    [
        ("apex", "actors.count=1 actors.envs=2 actors.epsilon=0.5 actors.ladder_exponent=3", 0.9375 / 4),
        ("dqn", "actors.anneal_env_steps=200", 0.55),
        ("rainbow", "", None),
    ],
)
def test_epsilon_is_the_mean_over_all_environments_of_the_actors_now_wanted(preset, words, epsilon):
    meter = Meter(resolved(f"replay.capacity=1e5 {words}", preset=preset))
    line = meter.line(Totals(), Snapshot(actors_wanted=2, replay=ReplayStats(inserted=100)))
    assert line["epsilon"] == pytest.approx(epsilon)
