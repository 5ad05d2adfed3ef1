"""A run's metrics as Ray gauges, which Prometheus sees as `ray_apexq_NAME{run=...}`."""

from typing import Any

from ray.util.metrics import Gauge

EXPORTED = {
    "eval_score": "Mean score of the latest evaluation",
    "train_score": "Mean score of the actors' latest games",
    "frames": "Emulator frames played",
    "frames_per_second": "Emulator frames played a second",
    "updates_per_second": "Gradient steps a second",
    "loss": "The loss that is minimised",
    "replay_fill": "Share of the replay's capacity in use",
    "replay_ratio": "Samples trained for each transition stored",
    "policy_lag_updates": "Updates by which the actors' weights trail the learner's",
    "actor_wait": "Share of the time that actors wait",
    "learner_wait": "Share of the time that the learner waits",
    "actors": "Actors that are playing",
    "actors_wanted": "Actors asked for",
    "restarts": "Roles restarted after a failure",
    "kl": "KL divergence that the latest rollout moved the policy by",
    "clip_fraction": "Share of the probability ratios beyond ppo.clip",
    "entropy": "Entropy of the policy",
    "explained_variance": "Share of the returns' variance that the values explain",
    "rollout_lag": "Rollouts by which the weights that played the latest one trailed",
}


class Gauges:
    def __init__(self) -> None:
        self._gauges = {name: Gauge(f"apexq_{name}", text, ("run",)) for name, text in EXPORTED.items()}

    def set(self, run: str, line: dict[str, Any]) -> None:
        for name, gauge in self._gauges.items():
            if line.get(name) is not None:
                gauge.set(line[name], {"run": run})
