"""Every preset through the commands, and the keys that each method takes."""

import gymnasium
import numpy as np
import pytest
from ruamel.yaml import YAML

import apexq
from apexq.settings import values as settings
from apexq.settings.resolve import PRESETS
from tests.support.runs import LAPTOP, QUICK, SERVER, onnx_model, resolved

SOLVED = 475  # Gymnasium's threshold for CartPole-v1


@pytest.mark.parametrize(
    ("preset", "changes"),
    [*((preset, {}) for preset in PRESETS), ("ppo", {"ppo.objective": "kl_penalty"})],
    ids=str,
)
def test_every_preset_solves_cartpole_across_a_resume_and_its_export_does_too(preset, changes, tmp_path):
    """Evaluations come by the clock, so this looks at fixed counts of frames, and repeats exactly."""
    run, changes = tmp_path / "run", QUICK | changes | {"learner.lr_decay": False, "seed": 1}
    summary = apexq.train(
        "CartPole-v1", changes | {"stop.frames": 10_000}, preset=preset, out=run, quiet=True
    )
    for frames in range(20_000, 250_000, 10_000):
        before, summary = summary, apexq.resume(run, {"stop.frames": frames}, quiet=True)
        assert summary["updates"] > before["updates"] > 0
        if summary["eval_score"] >= SOLVED:
            result = apexq.evaluate(run, episodes=100, checkpoint="latest")
            if result["mean"] >= SOLVED:
                break
    print(f"{preset} {changes}: {result['mean']} after {frames} frames")
    assert result["mean"] >= SOLVED

    model, policy = onnx_model(run, tmp_path, "latest"), apexq.load_policy(run, checkpoint="latest")
    env = gymnasium.make("CartPole-v1")
    observations, over = [env.reset(seed=0)[0]], False
    while not over:
        observation, _, *ends, _ = env.step(
            model.run(None, {"observations": observations[-1][None]})[0].argmax()
        )
        observations, over = [*observations, observation], any(ends)
    assert len(observations) > 400
    batch = np.array(observations)
    assert model.run(None, {"observations": batch})[0] == pytest.approx(policy.q_values(batch), abs=1e-3)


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
    assert apexq.evaluate(run, episodes=1)["scores"] == [0]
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
