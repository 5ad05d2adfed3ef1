"""The table of metrics, and lines of them from snapshots.

A figure that a role returns reaches every sink under its name, whether or not the table describes it.
"""

import math
from collections import deque
from statistics import fmean

from actors.exploration import epsilons
from apexq.runtime.system import Snapshot
from apexq.settings.scopes import excluded_by
from apexq.storage.records import Line, Totals
from apexq_core.config import Config

WINDOW_SECONDS = 10  # rates are taken over about this long

COMMON = {
    "seconds": "Time that the run has taken, start-up included",
    "frames": "Emulator frames played: four for each env step of Atari, and one elsewhere",
    "env_steps": "Steps that the actors have played",
    "updates": "Gradient steps; in PPO and TRPO, minibatches",
    "samples": "Transitions trained on",
    "episodes": "Episodes that the actors have finished",
    "actors": "Actors that are playing",
    "actors_wanted": "Actors asked for",
    "restarts": "Roles restarted after a failure",
    "env_errors": "Environments of the actors that raised, and were replaced",
    "replay_size": "Transitions in the replay; in PPO and TRPO, those that wait for the learner",
    "replay_bytes": "Their frames, rows and priorities",
    "dropped_priorities": "Priorities that came back after their transition was evicted",
    "evicted_early": "Transitions evicted to hold replay.max_bytes",
    "replay_ratio": "Samples for each transition stored outside a warm-up",
    "frames_per_second": "Frames played a second",
    "updates_per_second": "Updates a second",
    "actor_wait": "Share of the time that actors wait. The side that does not wait is the bottleneck",
    "learner_wait": "Share of the time that the learner waits",
    "loss": "The weighted loss, over the latest batches",
    "mean_q": "The value of the actions taken in those; in PPO and TRPO, of the states",
    "learning_rate": "That of the latest update",
    "grad_norm": "The gradient's norm before clipping",
    "sample_age_updates": "Mean updates since the weights that played the sampled transitions",
    "policy_lag_updates": "Mean updates by which the actors' weights trail the learner's",
    "train_score": "Mean of the actors' latest episodes. It lags: they explore, and began long ago",
    "eval_score": "Mean of the latest evaluation; the headline score",
}
OF_REPLAYS = {
    "replay_fill": "Share of the replay's capacity in use",
    "epsilon": "Mean epsilon of all the actors' environments; null with a noisy network",
}
OF_ROLLOUTS = {
    "rollout_lag": "Rollouts by which the latest one's oldest weights trailed; at most rollout.max_lag",
    "stale_env_steps": "Steps that were dropped for being older than that",
    "kl": "The policy's mean KL divergence from where it stood before the latest rollout, in nats",
    "clip_fraction": "Share of the ratios that are further than ppo.clip from 1; than 0.1 without a clip",
    "entropy": "The policy's entropy, in nats",
    "explained_variance": "1 - Var(return - value) / Var(return), before the rollout is trained on",
}
METRICS = COMMON | OF_REPLAYS | OF_ROLLOUTS


class Meter:
    def __init__(self, config: Config) -> None:
        self._frame_skip, self._log_info = config.env.frame_skip, config.env.log_info
        self._exploring = None if excluded_by("actors.epsilon", config) else config.actors
        self._blank = dict.fromkeys(COMMON | (OF_ROLLOUTS if config.method.on_policy else OF_REPLAYS))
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

        scores = [score for actor in now.actors for score in actor.scores]
        lags = [max(0, learner.updates - actor.update) for actor in now.actors if actor.update is not None]
        figures = replay.figures | learner.figures
        for name in self._log_info:
            values = [each[name] for actor in now.actors for each in actor.logged if name in each]
            figures[f"info_{name}"] = fmean(values) if values else None
        return {
            **self._blank,
            **self._epsilon(now),
            **{
                name: value if value is None or math.isfinite(value) else None
                for name, value in figures.items()
            },
            **{name: value for name, value in totals._asdict().items() if name in COMMON},
            "seconds": round(seconds, 2),
            "frames": now.env_steps * self._frame_skip,
            "actors": len(now.actors),
            "actors_wanted": now.actors_wanted,
            "replay_size": replay.size,
            "replay_bytes": replay.nbytes,
            "replay_ratio": round(totals.samples / totals.past_warmup, 3) if totals.past_warmup > 0 else None,
            "frames_per_second": rate((now.env_steps - then.env_steps) * self._frame_skip),
            "updates_per_second": rate(learner.updates - then.learner.updates),
            "actor_wait": min(1.0, rate(now.actor_wait_seconds - then.actor_wait_seconds)),
            "learner_wait": min(1.0, rate(now.learner_wait_seconds - then.learner_wait_seconds)),
            "policy_lag_updates": fmean(lags) if lags else None,
            "train_score": fmean(scores) if scores else None,
        }

    def each_actor(self) -> list[Line]:
        """As of the latest line. An actor's counts are those of its present process."""
        if not self._window:
            return []
        (since, then), (seconds, now) = self._window[0], self._window[-1]
        earlier = {place[:2]: (place, stats) for place, stats in zip(then.places, then.actors, strict=False)}
        rows = []
        for place, stats in zip(now.places, now.actors, strict=False):
            rate = wait = None
            if seconds > since and (before := earlier.get(place[:2])):
                rate = round(
                    (stats.env_steps - before[1].env_steps) * self._frame_skip / (seconds - since), 1
                )
                wait = round(min(1, (place.waited_seconds - before[0].waited_seconds) / (seconds - since)), 3)
            lag = None if stats.update is None else max(0, now.learner.updates - stats.update)
            rows.append(
                {
                    "name": place.name,
                    "frames": stats.env_steps * self._frame_skip,
                    "frames_per_second": rate,
                    "wait": wait,
                    "episodes": stats.episodes,
                    "train_score": fmean(stats.scores) if stats.scores else None,
                    "policy_lag_updates": lag,
                    "restarts": place.restarts,
                }
            )
        return rows

    def _epsilon(self, now: Snapshot) -> Line:
        if (actors := self._exploring) is None:
            return {}
        as_one = actors.model_copy(
            update={"count": 1, "envs": actors.envs * (now.actors_wanted or actors.count)}
        )
        return {"epsilon": float(epsilons(as_one, 0, now.replay.inserted).mean())}
