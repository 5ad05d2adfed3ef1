import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from actors.actor import Actor
from apexq.runtime.serial import SerialSystem
from apexq.storage.checkpoints import Checkpoint
from apexq.storage.run_folder import RunFolder
from apexq_core.errors import RunError
from apexq_core.messages import Version, Weights
from learner.learner import make_learner
from learner.q_learning.learner import QLearner
from replay_server.server import ReplayServer
from tests.support.roles import TASK, fixed_work, same
from tests.support.toys import ALL_SWITCHES, DEFAULT_PARTS, ScriptedTask, on_policy, tiny


def untiled(inputs):
    """The stacks behind a network's input that is not centred."""
    return torch.nn.functional.pixel_shuffle(inputs.cpu().contiguous(), 4).to(torch.uint8).numpy()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])])
@pytest.mark.parametrize("decode", ["arrival", "sampling"])
def test_sampled_stacks_are_those_that_actors_saw_across_wraps_and_restarts(decode, device):
    changes = {
        "actors.count": 3,
        "learner.decode": decode,
        "learner.device": device,
        "learner.cuda_graph": False,
    }
    config, task = tiny(changes), ScriptedTask([0], [0] * 2, [0] * 8, [0] * 30)
    system, fed, sampled = SerialSystem(config, task), {}, []

    def watch(actor):
        history = []  # of stacks [G, 4, H, W], by step

        inputs = actor.online.inputs

        def note(frames):
            history.append(frames.unflatten(0, (-1, 4)).numpy().copy())
            fed.update(
                {stack.tobytes(): (history, len(history) - 1, game) for game, stack in enumerate(history[-1])}
            )
            return inputs(frames)

        actor.online.inputs = note
        return actor

    rule, train = system.learner._rule, system.learner.train
    inputs, spans = rule.inputs, []
    rule.inputs = lambda: sampled.append(untiled(inputs())) or inputs()
    system.learner.train = lambda work: (
        spans.extend(work.batches.rows["span"] if work.batches else []),
        train(work),
    )
    for actor in system.actors:
        watch(actor)
    for restart in range(1, 3):
        while system.replay.stats().inserted < 3.5 * config.replay.capacity:
            system.advance()
        system.replay = ReplayServer(config, incarnation=restart)
        system.actors[1] = watch(Actor(config, task, 1, incarnation=restart))

    assert len(sampled) > 400
    for batch, batch_spans in zip(sampled, spans, strict=True):
        for state, next_state, span in zip(*np.split(batch, 2), batch_spans.tolist(), strict=True):
            history, time, game = fed[state.tobytes()]
            assert np.array_equal(next_state, history[time + span][game])


@pytest.mark.parametrize("double", [True, False])
def test_the_update_reports_the_td_errors_of_its_batch(double):
    config, (first, work, *_) = fixed_work({"learner.double": double, "learner.lr": 0.3}, batches=2)
    learner = QLearner(config, TASK.spec)
    learner.train(first)  # now the online and target networks differ
    state, next_state = work.writes[0][1][work.index[0]]
    rows, rule, each = work.batches.rows[0], learner._rule, np.arange(8)
    with torch.no_grad():
        q, online, target = (
            x.numpy() for x in (rule.online(state), rule.online(next_state), rule.target(next_state))
        )
    assert (online.argmax(1) != target.argmax(1)).any()
    value = target[each, online.argmax(1)] if double else target.max(1)
    learner.train(work)
    expected = rows["reward"] + rows["discount"] * value - q[each, rows["action"]]
    assert learner.take_priorities()[-1].td_error[0] == pytest.approx(expected, abs=1e-4)


def test_gradients_are_clipped():
    config, work = fixed_work({"learner.max_grad_norm": 1e-3}, batches=1)
    learner = QLearner(config, TASK.spec)
    learner.train(work[0])
    norm = torch.nn.utils.get_total_norm([each.grad for each in learner._rule.online.parameters()])
    assert learner.stats().figures["grad_norm"] > 0.01
    assert norm.item() == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize("actors", [1, 3])
def test_the_target_is_copied_by_the_count_of_updates_across_a_resume(actors):
    config, work = fixed_work({"learner.target_period": 7, "actors.count": actors}, batches=25)
    learner, copies = QLearner(config, TASK.spec), []
    for each in work:
        if learner.updates == 10:
            state, learner = learner.state(), QLearner(config, TASK.spec, incarnation=1)
            learner.load(state)
        learner.train(each)
        if same(learner.online_weights().arrays, learner.target_weights().arrays):
            copies.append(learner.updates)
    assert copies == [7, 14, 21]
    assert learner.target_version == Version(1, 21)


@pytest.mark.parametrize(
    "switches", [{}, {"learner.optimizer": "rmsprop"}, ALL_SWITCHES, DEFAULT_PARTS], ids=str
)
def test_saving_and_loading_changes_no_bit(switches, tmp_path):
    changes = switches | {"learner.target_period": 7, "learner.average_updates": 50}
    config, work = fixed_work(changes | {"network.centre_input": True}, batches=20)
    straight = QLearner(config, TASK.spec)
    checkpoints = RunFolder.create(tmp_path, config).checkpoints
    for each in work[:10]:
        straight.train(each)
    checkpoints.save(Checkpoint(straight.state()))
    seed = (
        config.seed if config.network.noisy or config.shift else 1
    )  # noise and shifts follow the run's seed
    resumed = QLearner(config.model_copy(update={"seed": seed}), TASK.spec, incarnation=1)
    resumed.load(checkpoints.latest().learner)
    for each in work[10:]:
        straight.train(each)
        resumed.train(each)
    assert resumed.updates == 20
    assert same(resumed.state().arrays, straight.state().arrays)


def test_the_policy_is_a_running_average_of_the_online_weights():
    config, work = fixed_work({"learner.average_updates": 40}, batches=50)
    learner, history = QLearner(config, TASK.spec), {}
    for each in work:
        learner.train(each)
        history[learner.updates] = learner.online_weights().arrays["hidden.bias"]
    expected = 0.75 * np.mean([history[at] for at in (10, 20, 30, 40)], axis=0) + 0.25 * history[50]
    assert learner.policy_weights().arrays["hidden.bias"] == pytest.approx(expected, abs=1e-6)


def test_actors_and_the_target_can_follow_the_average():
    changes = {"learner.average_updates": 40, "learner.follow_average": True, "learner.target_period": 20}
    config, work = fixed_work(changes, batches=20)
    learner = QLearner(config, TASK.spec)
    for each in work:
        learner.train(each)
    average = learner.policy_weights().arrays
    assert same(learner.broadcast(None).online.arrays, average) and same(
        learner.target_weights().arrays, average
    )
    assert not same(learner._rule.online.arrays(), average)


def test_the_rate_settles_with_the_root_of_the_updates():
    config, work = fixed_work({"learner.lr_settle_updates": 1}, batches=9)
    learner, rates = QLearner(config, TASK.spec), []
    for each in work:
        learner.train(each)
        assert learner.stats().figures["learning_rate"] == learner._descent.optimizer.lr.item()
        rates.append(learner.stats().figures["learning_rate"])
    assert [rates[at] for at in (0, 3, 8)] == pytest.approx([1e-3, 1e-3 / 2, 1e-3 / 3])


def test_a_restored_learner_waits_for_an_empty_replay_and_then_keeps_the_pace():
    config = tiny({"replay.warmup": 200})
    system = SerialSystem(config, TASK)
    start = 1_000_000 * 2 // 8
    system.learner.load(Weights(Version(0, start), system.learner.state().arrays))
    while (inserted := system.advance().replay.inserted) < 1000:
        samples = (system.learner.updates - start) * 8
        assert samples == 0 if inserted < 200 else abs(samples - 2 * (inserted - 200)) <= 40


def test_a_nan_loss_fails_and_lets_no_weights_out():
    config, work = fixed_work({}, batches=2)
    learner = QLearner(config, TASK.spec)
    learner.train(work[0])
    work[1].columns[0, 1, 0] = float("nan")
    with pytest.raises(RunError, match="not finite by update 2"):
        learner.train(work[1])
    for export in (learner.online_weights, learner.target_weights, learner.policy_weights, learner.state):
        with pytest.raises(RunError, match="not finite"):
            export()


@pytest.mark.parametrize(
    "config",
    [
        tiny(ALL_SWITCHES),
        tiny(DEFAULT_PARTS | {"learner.td_lambda": 0.5}),
        on_policy("ppo"),
        on_policy("ppo", {"ppo.objective": "kl_penalty"}),
        on_policy("trpo"),
    ],
    ids=["every switch", "the default's", "ppo", "kl_penalty", "trpo"],
)
def test_an_update_does_nothing_that_a_captured_graph_cannot(config):
    """Such as reading a number on the host, a shape that depends on data, or drawing random numbers."""
    used = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            used.add(operation)
            return operation(*args, **(kwargs or {}))

    learner = make_learner(config, TASK.spec)
    with Watch():
        learner._rule.update()
    assert torch.ops.aten.convolution_backward.default in used
    used.discard(torch.ops.aten.index.Tensor)  # its shape depends on data only with a mask
    tags = {
        torch.Tag.data_dependent_output,
        torch.Tag.dynamic_output_shape,
        torch.Tag.nondeterministic_seeded,
    }
    assert not [operation for operation in used if tags & set(operation.tags)]
