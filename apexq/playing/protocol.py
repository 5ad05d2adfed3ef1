"""The conditions under which a policy is scored."""

from typing import Any

from apexq.settings.scopes import declared
from apexq_core.config import Config

# Keys of `env` that a protocol holds only where they are set, and how each reads.
VARIATIONS = {
    "full_actions": "all 18 actions",
    "mode": "mode {}",
    "difficulty": "difficulty {}",
    "ram": "RAM observations",
    "kwargs": "arguments {}",
    "shaping": "true scores (it learned from {})",
}


def protocol(config: Config) -> dict[str, Any]:
    env, played = config.env, config.eval
    starts = "no-op starts" if env.max_noops else "fixed starts"
    name = f"{starts}, {'sticky' if env.sticky_actions else 'no sticky'} actions"
    return {
        "name": name if env.atari else "the environment's own",
        "sticky_actions": env.sticky_actions,
        "max_noops": env.max_noops,
        "frame_skip": env.frame_skip,
        **({"greedy": played.greedy} if config.method.on_policy else {}),
        "epsilon": 0 if config.draws_actions else played.epsilon,
        "max_episode_frames": played.max_episode_frames,
        "seed": config.seed,
    } | {key: value for key in VARIATIONS if (value := getattr(env, key)) != declared(f"env.{key}").default}


def described(rules: dict[str, Any]) -> str:
    """For people. Two protocols read the same only if they differ in nothing but the seed."""
    parts = [rules["name"]]
    if rules["frame_skip"] > 1:  # Atari
        sticky = rules["sticky_actions"]
        parts = [f"sticky actions at {sticky:g}" if sticky else "no sticky actions"]
        parts.append(f"up to {rules['max_noops']:,} no-ops")
    parts += [text.format(rules[key]) for key, text in VARIATIONS.items() if key in rules]
    parts.append(f"ε {rules['epsilon']:g}" if rules.get("greedy", True) else "drawn actions")
    return ", ".join([*parts, f"at most {rules['max_episode_frames']:,} frames"])
