"""Turns snapshots into lines of metrics. docs/metrics.md explains each."""

from collections import deque
from statistics import fmean

from apexq.runtime.system import Snapshot, Totals
from apexq.storage.run_folder import Line
from apexq_core.config import Config

WINDOW_SECONDS = 10  # rates are taken over about this long


class Meter:
    def __init__(self, config: Config) -> None:
        self._frame_skip, self._on_policy = config.env.frame_skip, config.on_policy
        self._window: deque[tuple[float, Snapshot]] = deque()

    def line(self, totals: Totals, now: Snapshot) -> Line:
        window, learner, replay, seconds = self._window, now.learner, now.replay, totals.seconds
        if now.actors or window:
            window.append((seconds, now))
        while len(window) > 2 and seconds - window[1][0] >= WINDOW_SECONDS:
            window.popleft()
        since, then = window[0] if window else (seconds, now)

        def rate(change: float) -> float:
            return round(change / (seconds - since), 3) if seconds > since else 0.0

        samples, past_warmup = totals.samples, totals.past_warmup
        scores = [score for actor in now.actors for score in actor.scores]
        lags = [max(0, learner.updates - actor.update) for actor in now.actors if actor.update is not None]
        of_rollouts = {
            "rollout_lag": replay.rollout_lag,
            "stale_env_steps": replay.stale,
            "kl": learner.kl,
            "clip_fraction": learner.clip_fraction,
            "entropy": learner.entropy,
            "explained_variance": learner.explained_variance,
        }
        return {
            "seconds": round(seconds, 2),
            "frames": now.env_steps * self._frame_skip,
            "env_steps": now.env_steps,
            "updates": learner.updates,
            "samples": samples,
            "episodes": now.episodes,
            "actors": len(now.actors),
            "actors_wanted": now.actors_wanted,
            "restarts": now.restarts,
            "replay_size": replay.size,
            "replay_bytes": replay.nbytes,
            "dropped_priorities": replay.dropped_priorities,
            "evicted_early": replay.evicted_early,
            "replay_ratio": round(samples / past_warmup, 3) if past_warmup > 0 else None,
            "frames_per_second": rate((now.env_steps - then.env_steps) * self._frame_skip),
            "updates_per_second": rate(learner.updates - then.learner.updates),
            "actor_wait": min(1.0, rate(now.actor_wait_seconds - then.actor_wait_seconds)),
            "learner_wait": min(1.0, rate(now.learner_wait_seconds - then.learner_wait_seconds)),
            "loss": learner.loss,
            "mean_q": learner.mean_q,
            "grad_norm": learner.grad_norm,
            "sample_age_updates": learner.sample_age_updates,
            "policy_lag_updates": fmean(lags) if lags else None,
            "train_score": fmean(scores) if scores else None,
            **(of_rollouts if self._on_policy else {}),
        }
