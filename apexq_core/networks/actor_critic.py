"""The network of PPO and TRPO: a policy, and the value of a state."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from apexq_core.config import Config
from apexq_core.networks.build import headed_network
from apexq_core.networks.network import HeadedNetwork, Network
from apexq_core.task import Spec


class ActorCritic(Network):
    """Its preferences are log-probabilities.

    With a shared trunk the state's value is one more output of `policy`. Otherwise `critic` gives it.
    """

    may_share = True

    def __init__(self, run: Config, spec: Spec, dtype: torch.dtype) -> None:
        super().__init__()
        config = run.network.model_copy(update={"dueling": False, "noisy": False})
        self._actions, shared = spec.actions, self.may_share and config.shared_trunk
        self.policy = headed_network(config, replace(spec, actions=spec.actions + shared), dtype)
        self.critic = None if shared else headed_network(config, replace(spec, actions=1), dtype)
        for each in self._bodies():
            # Residual stages would blow up under this gain, and a user's layers keep their own start.
            whole = config.torso == "nature" and spec.encoder is None
            for layer in each.modules() if whole else [each.hidden]:
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    _orthogonal(layer.weight, layer.bias, 2**0.5)
        head, value_head = self.policy.advantage, self._bodies()[-1].advantage
        _orthogonal(head.weight, head.bias, config.head_init_scale)
        _orthogonal(value_head.weight[-1:], value_head.bias[-1:], 1)

    def inputs(self, frames: Tensor, index: Tensor | None = None) -> Tensor:
        return self.policy.inputs(frames, index)

    def observed(self, observations: Tensor, legal: Tensor | None = None) -> Tensor:
        return self.policy.observed(observations, legal)

    def prepared(self) -> list[Tensor]:
        return self.policy.prepared()

    def preferences(self, x: Tensor, prepared: list[Tensor]) -> Tensor:
        return self.policy.estimates(x, prepared)[:, : self._actions].log_softmax(dim=1)

    def appraise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """[B, A] and [B]."""
        out = self.policy.estimates(x, self.policy.prepared())
        values = out[:, -1] if self.critic is None else self.values(x)
        return out[:, : self._actions].log_softmax(dim=1), values

    def values(self, x: Tensor) -> Tensor:
        body = self._bodies()[-1]
        return body.estimates(x, body.prepared())[:, -1]

    def centre_on(self, frames: Tensor) -> None:
        for each in self._bodies():
            each.centre_on(frames)

    def freeze(self) -> Self:
        for each in self._bodies():
            each.freeze()
        return self

    def _bodies(self) -> list[HeadedNetwork]:
        return [self.policy] if self.critic is None else [self.policy, self.critic]


class SeparateCritic(ActorCritic):
    may_share = False


@torch.no_grad()
def _orthogonal(weight: Tensor, bias: Tensor | None, gain: float) -> None:
    weight.copy_(nn.init.orthogonal_(torch.empty(weight.shape), gain))
    if bias is not None:
        bias.zero_()
