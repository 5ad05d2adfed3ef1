"""The learner of PPO and TRPO: each piece of work is one whole rollout."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.maths.returns import advantages
from apexq_core.messages import Batches, LearnerStats
from apexq_core.networks.actor_critic import ActorCritic
from apexq_core.seeds import Stream, generator
from apexq_core.task import Spec
from learner.feed import Work
from learner.learner import Learner
from learner.policy_gradient import trpo
from learner.policy_gradient.maths import Samples, adapted_penalty, explained_variance
from learner.policy_gradient.ppo import PPO, CriticOnly

MAX_WEIGHT = 10.0  # of a step whose action the actor's weights found far less likely than the learner's do


class PolicyLearner(Learner):
    """Steps are limited around the learner's own policy, the anchor, and not around the actors', which may
    be older: importance weights make up for that (Hilton et al., 2022). With no lag the two are the same."""

    def __init__(self, config: Config, spec: Spec, incarnation: int = 0) -> None:
        super().__init__(config, spec, incarnation)
        network = self._networks["online"]
        assert isinstance(network, ActorCritic)
        self._network = network
        self._rule = (PPO if config.algorithm == "ppo" else CriticOnly)(config, network, self._frames, spec)
        self._more_state["kl_penalty"] = self._rule.penalty
        self._adopt(self._rule.update, self._rule.descent)

    def _learn(self, work: Work, batches: Batches, index: Tensor) -> None:
        config, rule = self._config, self._rule
        rng = generator(config.seed, Stream.LEARNER, 1 + self.updates)  # a checkpoint needs no random state
        acted = batches.rows["span"] > 0
        values, returns = (each[acted] for each in self._prepare(batches.rows, index))
        age = self._age(batches.rows[acted])
        if config.algorithm == "trpo":
            drift = self._trust_region_step(rng.permutation(np.flatnonzero(acted)))
        out = self._epochs(rng)
        if config.algorithm == "ppo" and config.ppo.objective == "kl_penalty":
            drift = rule.samples.drift(self._log_probs(), config.ppo.clip).tolist()
            rule.penalty.fill_(adapted_penalty(rule.penalty.item(), drift[0], config.ppo.kl_target))
        elif config.algorithm == "ppo":
            drift = out[-1, :, 2:].mean(axis=0).tolist()
        loss, grad_norm = out[..., :2].mean(axis=(0, 1)).tolist()
        kl, clip_fraction, entropy = drift
        self._stats = LearnerStats(
            *(self.updates, loss, float(values.mean()), grad_norm, age),
            *(kl, clip_fraction, entropy, explained_variance(values, returns)),
        )

    @torch.no_grad()
    def _prepare(self, rows: np.ndarray, index: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Fill the rule with the chunks' `rows` [K, length]. Returns their values and returns."""
        rule, count = self._rule, rows.size
        states = index[:, 0].flatten(0, 1)
        # A row's next state is the state of the row after it, so only each chunk's last needs a pass.
        passes = map(self._network.log_probs_and_values, self._inputs(torch.cat([states, index[:, 1, -1]])))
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

    def _epochs(self, rng: np.random.Generator) -> np.ndarray:
        """The rule's results [epochs, minibatches, 5]."""
        config, rule = self._config, self._rule
        size, batch_size = config.replay.capacity, config.learner.batch_size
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
        return results

    def _trust_region_step(self, shuffled: np.ndarray) -> list[float]:
        """Returns the drift that it made. `shuffled` has the rows that are transitions."""
        config, rule, network = self._config, self._rule, self._network
        samples, batch_size = rule.samples, config.learner.batch_size
        parameters = [each for each in network.policy.parameters() if each.requires_grad]
        gain = samples.weight * samples.normalised() / len(shuffled)  # of each row, at a ratio of 1

        gradient = torch.zeros_like(trpo.flat(parameters))
        for number, x in enumerate(self._inputs(rule.states)):
            part = slice(number * batch_size, (number + 1) * batch_size)
            ratio = samples.take(part).ratio(network.q_values(x, network.trunk()))
            gradient += trpo.flat(torch.autograd.grad(ratio @ gain[part], parameters))

        some = rule.states[torch.from_numpy(shuffled[: config.trpo.fisher_samples]).to(self._device)]
        product = trpo.fisher_product(
            network.q_values(network.inputs(self._frames, some), network.trunk()), parameters
        )

        def fisher(vector: Tensor) -> Tensor:
            self.beats += 1
            return product(vector)

        step = trpo.natural_step(gradient, fisher, config.trpo)
        self._check_results(step.sum().cpu().numpy())
        drifts = [samples.drift(samples.anchor, config.ppo.clip).tolist()]

        def acceptable() -> bool:
            log_probs = self._log_probs()
            drifts.append(samples.drift(log_probs, config.ppo.clip).tolist())
            return drifts[-1][0] <= config.trpo.max_kl and bool((samples.ratio(log_probs) - 1) @ gain > 0)

        return drifts[-1 if trpo.line_search(parameters, step, acceptable) else 0]

    @torch.no_grad()
    def _log_probs(self) -> Tensor:
        """The policy now, at each of the rule's states."""
        trunk = self._network.trunk()
        return torch.cat([self._network.q_values(x, trunk) for x in self._inputs(self._rule.states)])

    def _inputs(self, states: Tensor) -> Iterator[Tensor]:
        for index in states.split(self._config.learner.batch_size):
            self.beats += 1
            yield self._network.inputs(self._frames, index)
