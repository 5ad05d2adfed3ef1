"""A step down a loss: the gradient, its clipping, and the optimizer."""

import torch
from torch import Tensor

from apexq_core.config import LearnerConfig
from apexq_core.networks.network import Network
from learner.optimizers import Adam, CentredRMSprop, Optimizer
from learner.soap import Soap


class Descent:
    """Trains those of the network's parameters that are trainable."""

    optimizer: Optimizer

    def __init__(self, config: LearnerConfig, network: Network) -> None:
        self.parameters: list[Tensor] = [each for each in network.parameters() if each.requires_grad]
        settings = self.parameters, config.lr, config.optimizer_eps
        if config.optimizer == "soap":
            self.optimizer = Soap(*settings, network.axes, getattr(network, "dtype", torch.float32))
        else:
            self.optimizer = {"adam": Adam, "rmsprop": CentredRMSprop}[config.optimizer](*settings)
        self._limit = config.max_grad_norm

    def step(self, loss: Tensor) -> Tensor:
        """Returns the gradient's norm before clipping."""
        for each in self.parameters:
            each.grad = None
        loss.backward()
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if self._limit is not None:
            torch.nn.utils.clip_grads_with_norm_(self.parameters, self._limit, norm, foreach=True)
        self.optimizer.step(gradients)
        return norm
