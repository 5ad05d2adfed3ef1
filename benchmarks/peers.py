"""Other libraries on the same work. Each is imported only when it is measured."""

import time
from math import inf
from statistics import fmean
from typing import Any

from apexq.settings.machine import this_machine
from benchmarks.timing import per_second

WARMUP = 1000
ZOO_WARMUP, ZOO_STEPS = 100_000, 10_000_000


def _shape(batch_size: int, ratio: float) -> tuple[int, int]:
    """Games to step together, and env steps between updates."""
    steps_per_update = round(batch_size / ratio)
    return min(steps_per_update, 16), steps_per_update


def _sb3_env(game: str, envs: int, **wrappers: Any) -> Any:
    import ale_py  # noqa: F401  # registers the games
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    name = f"{game.title().replace('_', '')}NoFrameskip-v4"
    return VecFrameStack(make_atari_env(name, envs, seed=0, wrapper_kwargs=wrappers), 4)


def _sb3_dqn(batch_size: int, ratio: float, device: str) -> Any:
    """With batched acting and fused Adam, both faster than its defaults."""
    from stable_baselines3 import DQN

    envs, steps_per_update = _shape(batch_size, ratio)
    model = DQN(
        "CnnPolicy",
        _sb3_env("pong", envs),
        buffer_size=50_000,
        learning_starts=WARMUP,
        batch_size=batch_size,
        train_freq=steps_per_update // envs,
        policy_kwargs={"optimizer_kwargs": {"fused": True}},
        device=device,
    )
    return model.learn(WARMUP + steps_per_update)


def sb3_env_steps_per_second(batch_size: int, ratio: float, seconds: float) -> float:
    model = _sb3_dqn(batch_size, ratio, "cpu")

    def learn() -> int:
        before = model.num_timesteps
        return model.learn(400, reset_num_timesteps=False).num_timesteps - before

    return per_second(learn, seconds, repeats=1)


def sb3_samples_per_second(batch_size: int, device: str) -> float:
    """Its update alone, from its own replay buffer, with no games running."""
    model = _sb3_dqn(batch_size, 8, device)
    return per_second(lambda: model.train(gradient_steps=4, batch_size=batch_size) or 4 * batch_size, 1)


def sb3_ppo_env_steps_per_second(seconds: float) -> float:
    """The `ppo` preset's work: 8 games × 128 steps, then 4 epochs in batches of 256. With fused Adam."""
    from stable_baselines3 import PPO

    model = PPO(
        "CnnPolicy",
        _sb3_env("pong", 8),
        learning_rate=2.5e-4,
        n_steps=128,
        batch_size=256,
        n_epochs=4,
        clip_range=0.1,
        ent_coef=0.01,
        policy_kwargs={"optimizer_kwargs": {"fused": True, "eps": 1e-5}},
        device="cpu",
    )
    return per_second(lambda: model.learn(1024, reset_num_timesteps=False) and 1024, seconds, repeats=1)


def _sb3_zoo(game: str, warmup: int = ZOO_WARMUP) -> Any:
    """DQN with the RL Zoo's Atari settings."""
    from stable_baselines3 import DQN

    return DQN(
        "CnnPolicy",
        _sb3_env(game, 1),
        learning_rate=1e-4,
        buffer_size=100_000,
        learning_starts=warmup,
        batch_size=32,
        train_freq=4,
        target_update_interval=1000,
        exploration_fraction=0.1,
        exploration_final_eps=0.01,
        seed=0,
        device="cpu",
    )


def sb3_zoo_frames(game: str, minutes: float) -> int:
    """The frames that it would play in `minutes`, from its first rates in the warm-up and after it.

    This flatters it: start-up is left out, and it slows as ε falls and the network acts more often.
    """
    warmup, settled, end, clock = 4000, 4200, 6200, []

    def go_on(*_: object) -> bool:
        clock.append(time.monotonic())
        return len(clock) <= end

    _sb3_zoo(game, warmup).learn(ZOO_STEPS, go_on)
    random_rate = warmup / (clock[warmup] - clock[0])
    training_rate = (end - settled) / (clock[end] - clock[settled])
    left = minutes * 60 - ZOO_WARMUP / random_rate
    return 4 * round(ZOO_WARMUP + left * (training_rate if left > 0 else random_rate))


def sb3_zoo_score(game: str, minutes: float = inf, frames: float = inf, episodes: int = 30) -> dict[str, Any]:
    """The start of its 10M steps, up to a time or a count of frames."""
    from stable_baselines3.common.evaluation import evaluate_policy

    deadline = time.monotonic() + minutes * 60
    model = _sb3_zoo(game)
    model.learn(ZOO_STEPS, lambda *_: time.monotonic() < deadline and 4 * model.num_timesteps < frames)
    model.exploration_rate = 0.001
    env = _sb3_env(game, 5, clip_reward=False)
    scores, _ = evaluate_policy(model, env, episodes, deterministic=False, return_episode_rewards=True)
    return {"frames": 4 * model.num_timesteps, "recheck": fmean(scores)}


def sb3_minatar(seed: int, frames: int, every: int) -> list[tuple[int, float, float]]:
    """As `own_tasks.minatar`. It has the network and replay of MinAtar's own DQN (Young and Tian, 2019).

    Fused Adam, an update every four steps and ε falling within 10,000 steps are all for a quicker start.
    """
    import gymnasium
    import torch
    from minatar.gym import register_envs
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.torch_layers import FlattenExtractor

    def convolution(space: Any) -> Any:
        extractor: Any = FlattenExtractor(space)
        layers = torch.nn.Conv2d(space.shape[2], 16, 3), torch.nn.ReLU(), torch.nn.Flatten()
        extractor.flatten, extractor._features_dim = torch.nn.Sequential(*layers), 16 * 8 * 8
        extractor.register_forward_pre_hook(lambda _, given: given[0].movedim(3, 1))
        return extractor

    register_envs()
    torch.set_num_threads(1)
    env, judge = (Monitor(gymnasium.make("MinAtar/Breakout-v1", max_episode_steps=5000)) for _ in range(2))
    network = {
        "features_extractor_class": convolution,
        "net_arch": [128],
        "optimizer_kwargs": {"fused": True},
    }
    model = DQN(
        "MlpPolicy",
        env,
        learning_rate=2.5e-4,
        buffer_size=100_000,
        learning_starts=5000,
        target_update_interval=1000,
        exploration_fraction=10_000 / frames,
        exploration_final_eps=0.1,
        policy_kwargs=network,
        seed=seed,
        device="cpu",
    )
    curve, start = [], time.process_time()

    def evaluate(*_: object) -> bool:
        nonlocal start
        if model.num_timesteps % every == 0:
            seconds = time.process_time() - start
            curve.append((model.num_timesteps, round(seconds), evaluate_policy(model, judge, 30)[0]))
            start = time.process_time() - seconds
        return True

    model.learn(frames, evaluate)
    return [(at, seconds, round(float(score), 2)) for at, seconds, score in curve]


def rllib_env_steps_per_second(batch_size: int, ratio: float, seconds: float) -> float:
    """Dueling, double, prioritized and 3-step, in one process, which on two cores beats remote runners."""
    import ale_py  # noqa: F401
    import gymnasium
    from ray import tune
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    import apexq
    from apexq.runtime.on_ray.session import ray_session

    def pong(_: object) -> Any:
        env = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0)
        return wrap_atari_for_new_api_stack(env, dim=84, framestack=4)

    envs, steps_per_update = _shape(batch_size, ratio)
    network = DefaultModelConfig(
        conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]], head_fcnet_hiddens=[512]
    )
    config = (
        DQNConfig()
        .environment("pong", clip_rewards=True)
        .env_runners(
            num_env_runners=0,
            num_envs_per_env_runner=envs,
            rollout_fragment_length=max(4, steps_per_update // envs),
        )
        .rl_module(model_config=network)
        .reporting(min_time_s_per_iteration=1, min_sample_timesteps_per_iteration=1)
        .training(
            train_batch_size_per_learner=batch_size,
            training_intensity=ratio,
            n_step=3,
            num_steps_sampled_before_learning_starts=WARMUP,
            replay_buffer_config={
                "type": "PrioritizedEpisodeReplayBuffer",
                "capacity": 50_000,
                "alpha": 0.6,
                "beta": 0.4,
            },
        )
    )
    with ray_session(apexq.config(), this_machine()):
        tune.register_env("pong", pong)
        algorithm, played = config.build_algo(), 0

        def iterate() -> int:
            nonlocal played
            before, played = played, int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
            return played - before

        while played < WARMUP:
            iterate()
        return per_second(iterate, seconds, repeats=1)
