"""From a config to its network."""

from dataclasses import replace
from pkgutil import resolve_name

import torch

from apexq_core.config import Config, NetworkConfig
from apexq_core.losses.choose import make_objective
from apexq_core.networks.encoders import EncoderNetwork
from apexq_core.networks.network import HeadedNetwork, Network, PixelNetwork
from apexq_core.networks.recurrent import RecurrentNetwork
from apexq_core.objectives import Objective
from apexq_core.task import Spec


def make_network(config: Config, spec: Spec, dtype: torch.dtype = torch.float32) -> Network:
    return resolve_name(config.method.network)(config, spec, dtype)


def q_network(config: Config, spec: Spec, dtype: torch.dtype) -> HeadedNetwork:
    return headed_network(config.network, spec, dtype, make_objective(config, spec))


def recurrent_network(config: Config, spec: Spec, dtype: torch.dtype) -> RecurrentNetwork:
    plain = config.network.model_copy(update={"dueling": False, "noisy": False, "head_init_scale": 1})
    return RecurrentNetwork(
        config.network,
        spec,
        make_objective(config, spec),
        lambda outputs: headed_network(plain, replace(spec, actions=outputs), dtype),
    )


def headed_network(
    config: NetworkConfig, spec: Spec, dtype: torch.dtype, objective: Objective | None = None
) -> HeadedNetwork:
    if spec.observation is None and spec.encoder is None:
        return PixelNetwork(config, spec, dtype, objective)
    return EncoderNetwork(config, spec, objective)
