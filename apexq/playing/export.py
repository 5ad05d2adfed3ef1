"""A policy for use outside apexq: as a Python callable, or as an ONNX model. Both compute in float32."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from apexq.playing.agent import Agent
from apexq_core.errors import InputError
from apexq_core.networks.build import make_network


class _ActionValues(nn.Module):
    """From states as users hold them, with all scaling inside."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        spec = agent.task.spec
        self.network = make_network(agent.config, spec).freeze()
        self.network.load_arrays(agent.weights.arrays)
        self._prepared = self.network.prepared()
        self.shape, self.dtype = spec.state.shape, spec.state.dtype

    def forward(self, observations: Tensor) -> Tensor:
        return self.network.preferences(self.network.observed(observations), self._prepared)


class GreedyPolicy:
    """Call it with one observation for an action, or with a batch for an array of them.

    For Atari an observation is the last four grey 84×84 frames as uint8, oldest first, with zeros before the
    start of a game.
    """

    def __init__(self, agent: Agent) -> None:
        self._model = _ActionValues(agent).eval()
        self._first_action = agent.task.spec.first_action
        self.action_meanings = list(agent.task.spec.action_names)

    def __call__(self, observation: Any) -> Any:
        actions = self.q_values(observation).argmax(axis=-1) + self._first_action
        return actions if actions.ndim else int(actions)

    def q_values(self, observation: Any) -> np.ndarray:
        """One value for each action: [A], or [batch, A]. Those of PPO and TRPO are log-probabilities."""
        given, shape, dtype = np.asarray(observation), self._model.shape, self._model.dtype
        if shape not in (given.shape, given.shape[1:]):
            raise InputError(
                f"expected an observation of shape {shape}, or a batch of them, not {given.shape}"
            )
        if dtype != "float32" and given.dtype.kind == "f":
            raise InputError(
                f"expected {dtype} observations, as the policy scales them itself, not {given.dtype}"
            )
        q = self._model(torch.from_numpy(given.astype(dtype).reshape(-1, *shape))).numpy()
        return q[0] if given.shape == shape else q


def export_onnx(agent: Agent, path: Path) -> None:
    model = _ActionValues(agent).eval()
    example = torch.from_numpy(np.zeros((2, *model.shape), model.dtype))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that it lacks
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                model,
                (example,),
                input_names=["observations"],
                output_names=[agent.config.method.output],
                dynamic_shapes=[{0: "batch"}],
                opset_version=18,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise InputError(f"the network cannot be written as ONNX: {cause}") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(
        game=agent.config.env.id,
        action_meanings=json.dumps(agent.task.spec.action_names),
        updates=str(agent.weights.version.update),
        protocol=json.dumps(agent.protocol()),
    )
    program.save(path, external_data=False)
