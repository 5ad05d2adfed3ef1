"""A run that starts before any worker has joined, and grows."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import ray
from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import AutoscalingState

from actors.actor import Actor
from apexq.environments.tasks import make_task
from apexq.runtime import weights
from apexq.settings import growth
from apexq.settings import values as settings
from apexq.settings.machine import Machine
from apexq.settings.resolve import resolve
from apexq.storage.run_folder import RunFolder
from apexq.training import control, driver
from apexq.training.resuming import resumed_settings
from apexq_core.messages import Broadcast, Request, Version, Weights
from learner.learner import make_learner
from replay_server.role import make_server

EMPTY = Machine(16, 64 * 10**9, cluster_cores=0)


@pytest.fixture
def room(monkeypatch):
    room = SimpleNamespace(cores=0)
    monkeypatch.setattr(control, "actor_room", lambda *_: room.cores)
    monkeypatch.setattr(control, "ROOM_SECONDS", 0)
    return room


def grown(path, room, preset, words, machine=EMPTY, sizes=(16, 32, 96, 200, 360)):
    """The config at each size of the cluster, and the run's folder."""
    first = resolve(preset, [settings.from_arguments(words.split())], machine)
    configs, folder = [first.config], RunFolder.create(path, *first)
    with control.Control(first.config, folder, machine) as deciding:
        for room.cores in sizes:
            configs.append(deciding.rescaled() or configs[-1])
    folder.close()
    return configs, folder


@pytest.mark.parametrize(
    ("preset", "words", "gpu_bytes"),
    [
        ("fast", "env.id=pong", 0),
        ("fast", "env.id=pong", 24 * 10**9),
        ("apex", "env.id=pong", 24 * 10**9),
        ("rainbow", "env.id=pong", 24 * 10**9),
        ("fast", "env.id=CartPole-v1", 0),
    ],
)
def test_every_size_keeps_the_unsent_steps_under_a_twentieth(preset, words, gpu_bytes, room, tmp_path):
    machine = replace(EMPTY, gpu_bytes=gpu_bytes)
    configs, folder = grown(tmp_path, room, preset, words, machine)
    resumed = resumed_settings(
        folder.settings(), folder.auto(), configs[-1], {}, replace(machine, cluster_cores=360)
    )
    assert [config.actors.count for config in configs] == [1, 16, 32, 96, 200, 360]
    for config in [*configs, resumed.config]:
        actors, calls = config.actors, growth.inserts_in_flight(config) + 1
        whole_rounds = calls if config.flush_phases == 1 else 1.2
        held = actors.count * actors.envs * (whole_rounds * actors.chunk_length + config.lookahead)
        assert held <= 0.05 * config.replay.capacity and actors.chunk_length == configs[0].actors.chunk_length
    assert folder.settings() == settings.in_force(configs[-1]) and resumed.config.actors.count == 360


def test_auto_takes_no_more_actors_than_a_small_replay_can_feed(room, tmp_path):
    configs, _ = grown(tmp_path, room, "fast", "env.id=CartPole-v1 replay.capacity=11000")
    assert (configs[-1].actors.count, configs[-1].actors.envs, configs[-1].actors.chunk_length) == (50, 1, 8)


def test_360_real_actors_hold_the_ratio_the_ladder_and_the_unsent_share(room, tmp_path):
    """They take turns, and each stops as its host would: when the replay makes one call too many wait."""
    config = grown(tmp_path, room, "fast", "env.id=CartPole-v1 network.hidden=4 replay.ratio=2")[0][-1]
    task, server = make_task(config), make_server(config, 0, None)
    actors = [Actor(config, task, index) for index in range(360)]
    ladder = np.sort([epsilon for actor in actors for epsilon in actor.epsilons])[::-1]
    assert ladder == pytest.approx(0.5 ** (1 + 4 * np.linspace(0, 1, len(ladder))))
    news, calls, most_unsent = make_learner(config, task.spec, 0).broadcast(None), {}, 0
    request, samples = Request(None, 0, 0, [], 16), 0
    for actor in actors:
        actor.load(*news)
    while server.inserted < 12_000:
        for actor in (each for each in actors if each not in calls):
            while (chunks := actor.step()) is None:
                pass
            calls[actor] = chunks
        most_unsent = max(most_unsent, sum(each.stats().env_steps for each in actors) - server.inserted)
        while calls and server.may_insert():
            server.insert(calls.pop(next(iter(calls))))
        reply = server.exchange(request)
        request = replace(request, epoch=reply.epoch, cursor=reply.first + len(reply.blocks))
        samples += reply.batches.ids.size if reply.batches else 0
    assert growth.inserts_in_flight(config) == 0 and 2000 < most_unsent <= 0.05 * config.replay.capacity
    assert abs(samples - 2 * server.stats().past_warmup) <= 1.1 * server.pacer.slack


def test_ppo_shares_its_rollout_among_the_workers_that_join(room, tmp_path):
    configs, _ = grown(tmp_path, room, "ppo", "env.id=pong rollout.env_steps=8192", sizes=(3, 16, 360))
    assert [(each.actors.count, each.actors.envs) for each in configs] == [(1, 64), (2, 32), (16, 4), (64, 1)]
    assert {each.chunk_slots for each in configs} == {64}


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(
    ("preset", "words"), [("ppo", ""), ("fast", "replay.capacity=4000 replay.warmup=200")]
)
def test_a_live_run_goes_on_with_its_environments_shared_out_anew(preset, words, room, tmp_path):
    words += " env.id=CartPole-v1 stop.frames=1e9 log_seconds=0.2 eval.time_share=0 learner.spare_threads=0"
    first = resolve(preset, [settings.from_arguments(words.split())], machine := replace(EMPTY, cores=2))
    since, cores = [], 2 if preset == "ppo" else 3  # Ray has two, and its cloud refuses a further node
    refused = {"ray_node_type_name": "spot", "reason": "no quota", "count": 1}
    state = AutoscalingState(autoscaler_state_version=cores, failed_instance_requests=[refused])
    GcsClient(ray.get_runtime_context().gcs_address).report_autoscaling_state(state.SerializeToString())

    def watch(line):
        room.cores = max(room.cores, cores * (line["updates"] > 0))
        since.extend([line["updates"]] * (line["actors"] == 2))
        told = preset == "ppo" or (since and "spot: no quota" in (tmp_path / "run.log").read_text())
        return bool(since and told) and since[-1] > since[0] + 100

    folder = RunFolder.create(tmp_path, *first)
    done = driver.run(first.config, make_task(first.config), folder, machine, quiet=True, callback=watch)
    saved = settings.validate(folder.checkpoints.settings()).actors
    assert (done["restarts"], saved.count) == (0, cores) and saved.envs < first.config.actors.envs


@pytest.mark.parametrize("nodes", [0, 1, 23, 200])
def test_the_weights_traffic_is_bounded_however_many_nodes_fetch_them(nodes, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(weights, "time", SimpleNamespace(monotonic=lambda: clock.now))
    arrays = {"weights": np.zeros(13 * 10**6, np.uint8)}
    learner = SimpleNamespace(broadcast=lambda held: Broadcast(Weights(learner.version, arrays)))
    publisher = weights.Publisher(settings.validate({"learner.publish_seconds": 0.5}), learner)
    versions = 0
    for tick in range(5200 * 4):
        clock.now, learner.version = tick / 4, Version(0, tick)
        versions += any(publisher.news(nodes))
    assert versions / 5200 == 2 if nodes < 2 else 45e6 < versions * nodes * 13e6 / 5200 <= 50e6
