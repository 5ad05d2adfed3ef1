"""The learner of PPO and TRPO: each piece of work is one whole rollout."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from apexq_core.chunk import Codec, Layout
from apexq_core.config import Config
from apexq_core.maths.returns import advantages
from apexq_core.messages import Figures, Rollout
from apexq_core.networks.actor_critic import ActorCritic
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec
from learner.frames import decoded
from learner.learner import Learner
from learner.policy_gradient.maths import DRIFT, Samples, explained_variance
from learner.policy_gradient.update import FIGURES, PPO

MAX_WEIGHT = 10.0  # of a step whose action the actor's weights found far less likely than the learner's do


@dataclass(frozen=True)
class Work:
    frames: Tensor
    rows: np.ndarray  # [K, length]
    index: Tensor  # [K, 2, length, stack] frames of the states, then of the next states
    inserted: int


class PolicyLearner(Learner):
    """Steps are limited around the learner's own policy, the anchor, and not around the actors', which may
    be older: importance weights make up for that (Hilton et al., 2022). With no lag the two are the same."""

    rule_type: type[PPO]

    def __init__(self, config: Config, spec: Spec, incarnation: int = 0) -> None:
        self._layout, self._codec = Layout.of(config, spec.stack), Codec()
        super().__init__(config, spec, incarnation, 1 + config.chunk_slots * self._layout.frames)
        network = self._networks["online"]
        assert isinstance(network, ActorCritic)
        self._network, self._rule = network, self.rule_type(config, network, self._frames, spec)
        self._more_state["kl_penalty"] = self._rule.penalty
        self._adopt(self._rule.update, self._rule.descent)

    def prepare(self, reply: Rollout | None) -> Work | None:
        if reply is None:
            return None
        layout, (chunks, length) = self._layout, reply.rows.shape
        frames = decoded(
            self._codec, reply.blocks.split(), (layout.frames, *self._frames.shape[1:]), self._device
        )
        index = layout.in_buffer(
            np.arange(chunks)[:, None], layout.stacks(np.arange(length), reply.rows)
        ).swapaxes(1, 2)
        return Work(frames.flatten(0, 1), reply.rows, torch.from_numpy(index.copy()), reply.inserted)

    def train(self, work: Work | None) -> None:
        if work is None:
            return
        self._frames[1 : 1 + len(work.frames)].copy_(work.frames, non_blocking=True)
        index, acted = work.index.to(self._device), work.rows["span"] > 0
        self._begin(index, work.inserted)
        rng = generator(
            self._config.seed, Stream.LEARNER, 1 + self.updates
        )  # a checkpoint needs no random state
        values, returns = (each[acted] for each in self._take(work.rows, index))
        self._figures = {
            "mean_q": float(values.mean()),
            "explained_variance": explained_variance(values, returns),
            "sample_age_updates": self._age(work.rows[acted]),
            **self._improve(rng, acted),
        }

    def _improve(self, rng: np.random.Generator, acted: np.ndarray) -> Figures:
        """Train on what the rule holds, of which the rows `acted` are transitions."""
        raise NotImplementedError

    @torch.no_grad()
    def _take(self, rows: np.ndarray, index: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Fill the rule with the chunks' `rows` [K, length]. Returns their values and returns."""
        rule, count = self._rule, rows.size
        states = index[:, 0].flatten(0, 1)
        # A row's next state is the state of the row after it, so only each chunk's last needs a pass.
        passes = map(self._network.appraise, self._inputs(torch.cat([states, index[:, 1, -1]])))
        log_probs, flat_values = map(torch.cat, zip(*passes, strict=True))
        own, last = np.split(flat_values.cpu().numpy(), [count])
        value, acted = np.column_stack([own.reshape(rows.shape), last]), rows["span"] > 0
        gae_lambda = self._config.rollout.gae_lambda
        advantage = advantages(rows["reward"].T, rows["discount"].T, value.T, acted.T, gae_lambda).T
        returns = advantage + value[:, :-1]

        def on_device(array: np.ndarray, dtype: type = np.float32) -> Tensor:
            return torch.from_numpy(array.astype(dtype).ravel()).to(self._device)

        action, anchor = on_device(rows["action"], np.int64), log_probs[:count]
        weight = (anchor.gather(1, action[:, None])[:, 0] - on_device(rows["log_prob"])).exp()
        samples = Samples(
            on_device(acted),
            action,
            on_device(advantage),
            on_device(returns),
            weight.clamp(max=MAX_WEIGHT),
            anchor,
        )
        for buffer, column in zip((rule.states, *rule.samples), (states, *samples), strict=True):
            buffer.zero_()[:count] = column
        return value[:, :-1], returns

    def _epochs(self, rng: np.random.Generator) -> Figures:
        """The means of the rule's figures; of its drift, over the last epoch."""
        config, rule = self._config, self._rule
        size, batch_size = len(rule.states) - 1, config.learner.batch_size
        places = np.arange(-(-size // batch_size) * batch_size).clip(max=size)
        order = np.stack([rng.permutation(places) for _ in range(config.rollout.epochs)])
        minibatches = torch.from_numpy(order).to(self._device).view(-1, batch_size)
        out = rule.out.new_empty(len(minibatches), len(rule.out))
        for rows, batch_out in zip(minibatches, out, strict=True):
            rule.rows.copy_(rows)
            self._step()
            batch_out.copy_(rule.out)
        results = out.cpu().numpy().reshape(config.rollout.epochs, -1, len(rule.out))
        self._check_results(results)
        each = zip(FIGURES, results.transpose(2, 0, 1), strict=True)
        return {name: float((values[-1] if name in DRIFT else values).mean()) for name, values in each}

    @torch.no_grad()
    def _log_probs(self) -> Tensor:
        """The policy now, at each of the rule's states."""
        prepared = self._network.prepared()
        return torch.cat([self._network.preferences(x, prepared) for x in self._inputs(self._rule.states)])

    def _inputs(self, states: Tensor) -> Iterator[Tensor]:
        for index in states.split(self._config.learner.batch_size):
            self.beats += 1
            yield self._network.inputs(self._frames, index)
