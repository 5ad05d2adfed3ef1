"""One minibatch update of an on-policy method, on static buffers, so that CUDA can capture it as a graph."""

import torch
from torch import Tensor

from apexq_core.config import Config
from apexq_core.networks.actor_critic import ActorCritic
from apexq_core.networks.network import Network
from apexq_core.task import Spec
from learner.descent import Descent
from learner.policy_gradient.maths import DRIFT, Samples, clipped_gain, entropy, kl

FIGURES = ("loss", "grad_norm", *DRIFT)


class PPO:
    """Fill `states` and `samples` with a rollout; for each minibatch fill `rows`, call `update`, read `out`.

    They have one row more than a rollout, which is never valid and pads minibatches.
    """

    def __init__(self, config: Config, network: ActorCritic, frames: Tensor, spec: Spec) -> None:
        self._config, self._network, self._frames = config.ppo, network, frames
        self.descent = Descent(config.learner, self._trained())
        size = config.chunk_slots * config.actors.chunk_length + 1
        with frames.device:
            self.states = torch.zeros(size, spec.stack, dtype=torch.int64)  # indices of `frames`
            valid, advantage, returns, weight = torch.zeros(4, size)
            action, anchor = torch.zeros(size, dtype=torch.int64), torch.zeros(size, spec.actions)
            self.samples = Samples(valid, action, advantage, returns, weight, anchor)
            self.rows = torch.zeros(config.learner.batch_size, dtype=torch.int64)
            self.penalty = torch.ones(())  # the factor on the KL divergence
            self.out = torch.zeros(len(FIGURES))

    def update(self) -> None:
        batch = self.samples.take(self.rows)
        loss, log_probs = self._loss(self._network.inputs(self._frames, self.states[self.rows]), batch)
        norm = self.descent.step(loss)
        with torch.no_grad():
            torch.cat([torch.stack([loss, norm]), batch.drift(log_probs, self._config.clip)], out=self.out)

    def _trained(self) -> Network:
        return self._network

    def _loss(self, x: Tensor, batch: Samples) -> tuple[Tensor, Tensor]:
        """And the policy's log-probabilities."""
        config = self._config
        log_probs, values = self._network.appraise(x)
        ratio, advantage = batch.ratio(log_probs), batch.normalised()
        if config.objective == "clip":
            gain = batch.weight * clipped_gain(ratio, advantage, config.clip)
        else:
            gain = batch.weight * ratio * advantage - self.penalty * kl(batch.anchor, log_probs)
        gain = gain + config.entropy_weight * entropy(log_probs)
        return batch.mean(config.value_weight * (values - batch.returns).square() - gain), log_probs


class CriticOnly(PPO):
    """For TRPO, whose policy moves only by its own step."""

    def _trained(self) -> Network:
        assert self._network.critic is not None
        return self._network.critic

    def _loss(self, x: Tensor, batch: Samples) -> tuple[Tensor, Tensor]:
        return batch.mean((self._network.values(x) - batch.returns).square()), batch.anchor
