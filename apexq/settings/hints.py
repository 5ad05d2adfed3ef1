"""The key that was meant."""

from apexq.environments.names import did_you_mean
from apexq.settings.scopes import KEYS
from apexq_core.errors import InputError

# As Stable-Baselines3, RLlib, CleanRL and Dopamine call them.
OTHER_NAMES = {
    "actors.count": "num_actors num_workers n_workers num_env_runners num_rollout_workers workers",
    "actors.envs": "n_envs num_envs num_envs_per_env_runner num_envs_per_worker",
    "actors.epsilon": "exploration_initial_eps start_e eps",
    "actors.epsilon_final": "exploration_final_eps end_e epsilon_train",
    "actors.anneal_env_steps": "exploration_fraction epsilon_decay_period",
    "env.id": "env_id env_name game",
    "env.sticky_actions": "repeat_action_probability",
    "env.max_noops": "noop_max",
    "env.life_loss_terminal": "terminal_on_life_loss episodic_life",
    "env.max_episode_frames": "max_episode_steps",
    "eval.episodes": "n_eval_episodes eval_episodes evaluation_duration",
    "eval.every_frames": "eval_freq evaluation_interval",
    "learner.batch_size": "train_batch_size minibatch_size",
    "learner.double": "double_q double_dqn",
    "learner.gamma": "discount discount_factor",
    "learner.lr": "learning_rate step_size",
    "learner.lr_decay": "anneal_lr",
    "learner.max_grad_norm": "grad_clip",
    "learner.n_step": "update_horizon",
    "learner.target_period": "target_update_interval target_network_frequency "
    "target_network_update_freq target_update_period",
    "learner.target_tau": "tau",
    "network.atoms": "num_atoms n_atoms",
    "network.hidden": "hidden_size hiddens net_arch",
    "network.support": "v_min v_max",
    "ppo.clip": "clip_range clip_coef clip_param",
    "ppo.entropy_weight": "ent_coef entropy_coeff",
    "ppo.value_weight": "vf_coef vf_loss_coeff",
    "replay.capacity": "buffer_size replay_capacity replay_size size",
    "replay.ratio": "train_freq train_frequency gradient_steps replay_ratio training_intensity",
    "replay.warmup": "learning_starts min_replay_history num_steps_sampled_before_learning_starts",
    "rollout.env_steps": "num_steps",
    "rollout.epochs": "n_epochs update_epochs num_epochs",
    "stop.frames": "total_timesteps timesteps steps",
}


def unknown_key(key: str) -> InputError:
    """A right name in the wrong section is nearer than any misspelling. With neither, there is no guess."""
    *sections, name = key.lower().replace("-", "_").split(".")
    names = {each: [each.rpartition(".")[2], *OTHER_NAMES.get(each, "").split()] for each in KEYS}
    known = sorted({each.partition(".")[0] for each in KEYS})
    if len(sections) > 1:
        hint = ""
    elif meant := [each for each in KEYS if name in names[each]]:
        hint = f"; did you mean {' or '.join(meant)}?"
    elif sections:
        near = [each for each in KEYS if did_you_mean(name, names[each])]
        hint = did_you_mean(key, near) or "".join(
            f"; did you mean {each}?" for each in near if len(near) == 1
        )
    else:
        hint = did_you_mean(name, known)
    return InputError(f"unknown key {key[:100]!r}" + (hint or "; `apexq config` lists the keys"))
