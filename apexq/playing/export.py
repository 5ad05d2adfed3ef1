"""A policy for use outside apexq: as a Python callable, or as an ONNX model. Both compute in float32."""

import json
import logging
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from actors.gym_contract import leaf
from apexq.playing.agent import Agent
from apexq_core.errors import BrokenContract, InputError
from apexq_core.networks.build import make_network
from apexq_core.task import ILLEGAL, Part, Spec

MASK = "action_mask"


class _Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


def _inputs(spec: Spec) -> list[_Input]:
    seen = spec.state
    parts = [
        _Input(
            ".".join(map(str, ["observations", *part.path])),
            part.space.shape,
            "int64" if part.seen.kind == "flags" else part.seen.dtype,
        )
        for part in seen.parts
    ]
    mask = [_Input(MASK, (spec.actions,), "bool")] if spec.masked else []
    return [*(parts or [_Input("observations", seen.shape, seen.dtype)]), *mask]


class ActionValues(nn.Module):
    """From a batch of states as users hold them, with all scaling inside.

    It takes a tensor for each part of a structured observation, and last the action mask, if the run has one.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        spec = agent.task.spec
        self.network = make_network(agent.config, spec).freeze()
        self.network.load_arrays(agent.weights.arrays)
        self._parts, self._masked, self.inputs = spec.state.parts, spec.masked, _inputs(spec)

    def forward(self, *tensors: Tensor) -> Tensor:
        seen = torch.cat(list(map(_numbers, self._parts, tensors)), dim=1) if self._parts else tensors[0]
        x = self.network.observed(seen, tensors[-1] if self._masked else None)
        return self.network.preferences(x, self.network.prepared())


def _numbers(part: Part, values: Tensor) -> Tensor:
    """What Gymnasium's `flatten` gives, in operations that ONNX has."""
    values = values.reshape(-1, math.prod(part.space.shape))
    if part.seen.kind != "flags":
        return values.float()
    counts = np.ravel(part.space.nvec if part.space.shape else part.space.n)
    classes = np.concatenate(list(map(np.arange, counts))) + np.ravel(part.space.start).repeat(counts)
    return (values[:, torch.tensor(np.arange(len(counts)).repeat(counts))] == torch.tensor(classes)).float()


class GreedyPolicy:
    """Call it with one observation for an action, or with a batch for an array of them.

    For Atari an observation is the last four grey 84×84 frames as uint8, oldest first, with zeros before the
    start of a game. `mask` is the legal actions' flags, or an `info` that holds them.
    """

    def __init__(self, agent: Agent) -> None:
        self.module = ActionValues(agent).eval()
        self._spec = agent.task.spec
        self.action_meanings = list(self._spec.action_names)

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        actions = self.q_values(observation, mask).argmax(axis=-1) + self._spec.first_action
        return actions if actions.ndim else int(actions)

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """One value for each action: [A], or [batch, A]. Those of PPO and TRPO are log-probabilities."""
        given, inputs = self._arrays(observation), self.module.inputs
        batch = given[0].shape[: given[0].ndim - len(inputs[0].shape)][:1]
        mask = mask.get(MASK) if isinstance(mask, Mapping) else mask
        if mask is None and self._spec.masked:
            raise InputError(
                "this policy needs the legal actions: call it as policy(observation, mask or info)"
            )
        legal = np.ones((*batch, self._spec.actions), bool) if mask is None else np.asarray(mask, bool)
        if legal.shape != (*batch, self._spec.actions) or not legal.any(axis=-1).all():
            raise InputError(f"expected a mask of shape {(*batch, self._spec.actions)} with a legal action")
        tensors = []
        for values, (name, shape, dtype) in zip([*given, legal], inputs, strict=False):
            if values.shape != (*batch, *shape):
                part = name.removeprefix("observations")
                raise InputError(
                    f"expected an observation{part} of shape {shape}, or a batch of them, not {values.shape}"
                )
            if dtype != "float32" and values.dtype.kind == "f":
                raise InputError(
                    f"expected {dtype} {name}, as the policy scales them itself, not {values.dtype}"
                )
            tensors.append(torch.from_numpy(values.astype(dtype).reshape(-1, *shape)))
        with torch.no_grad():
            return np.where(legal, self.module(*tensors).numpy().reshape(legal.shape), np.float32(ILLEGAL))

    def _arrays(self, observation: Any) -> list[np.ndarray]:
        """A batch of structured ones is a list, or has the structure outside, as a vector environment's."""
        if not (parts := self._spec.state.parts):
            return [np.asarray(observation)]
        try:
            if isinstance(observation, list) and parts[0].path:
                return [np.array([leaf(each, part) for each in observation]) for part in parts]
            return [np.asarray(leaf(observation, part)) for part in parts]
        except BrokenContract as error:
            raise InputError(str(error)) from None


def export_onnx(agent: Agent, path: Path) -> None:
    model = ActionValues(agent).eval()
    example = tuple(torch.from_numpy(np.ones((2, *each.shape), each.dtype)) for each in model.inputs)
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that it lacks
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                model,
                example,
                input_names=[each.name for each in model.inputs],
                output_names=[agent.config.method.output],
                dynamic_shapes=[tuple({0: batch} for _ in example)],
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
