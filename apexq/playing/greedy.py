"""A policy for use outside apexq, as a module and as a callable. It computes in float32."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from actors.gym_contract import leaf
from apexq.playing.agent import Agent
from apexq_core.errors import BrokenContract, InputError
from apexq_core.networks.build import make_network
from apexq_core.networks.recurrent import RecurrentNetwork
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

    It takes a tensor for each part of a structured observation, and then any action mask. A recurrent one
    takes its `past` after those, and also gives the next memory.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        spec = agent.task.spec
        self.network = make_network(agent.config, spec).freeze()
        self.network.load_arrays(agent.weights.arrays)
        self._parts, self._masked, self.inputs = spec.state.parts, spec.masked, _inputs(spec)
        self._reward_limit = 1 if agent.config.env.clip_rewards else math.inf
        memory = _Input("memory", (self.network.memory_size - 2,), "float32")
        last = [_Input("last_action", (), "int64"), _Input("last_reward", (), "float32")]
        self.past = [memory, *last] if self.network.memory_size else []

    def forward(self, *tensors: Tensor) -> Any:
        network, prepared, count = self.network, self.network.prepared(), len(self.inputs)
        seen = torch.cat(list(map(_numbers, self._parts, tensors)), dim=1) if self._parts else tensors[0]
        x = network.observed(seen, tensors[count - 1] if self._masked else None)
        if not isinstance(network, RecurrentNetwork):
            return network.preferences(x, prepared)
        state, action, reward = tensors[count:]
        last = torch.stack([action + 1.0, reward.clamp(-self._reward_limit, self._reward_limit)], dim=1)
        x, state = network.recall(x, prepared, torch.cat([state, last], dim=1))
        return network.preferences(x, prepared), state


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

    A recurrent one remembers its calls and their actions. Give it the `reward` that came with the
    observation, and `reset` it before each episode.
    """

    def __init__(self, agent: Agent) -> None:
        self.module = ActionValues(agent).eval()
        self._spec = agent.task.spec
        self.action_meanings = list(self._spec.action_names)
        self._past: tuple[Tensor, Tensor] | None = None  # the memories and the last actions

    def __call__(self, observation: Any, mask: Any = None, reward: Any = 0.0) -> Any:
        q, memory = self._appraised(observation, mask, reward)
        if memory is not None:
            self._past = memory, torch.tensor(q.argmax(axis=-1)).reshape(-1)
        actions = q.argmax(axis=-1) + self._spec.first_action
        return actions if actions.ndim else int(actions)

    def q_values(self, observation: Any, mask: Any = None, reward: Any = 0.0) -> np.ndarray:
        """One value for each action: [A], or [batch, A]. Those of PPO and TRPO are log-probabilities.

        Nothing is remembered of this.
        """
        return self._appraised(observation, mask, reward)[0]

    def reset(self, games: Any = None) -> None:
        """Forget the past of all games, or of those in a batch that these flags or indices pick."""
        if games is None or self._past is None:
            self._past = None
        else:
            self._past[0][np.asarray(games)], self._past[1][np.asarray(games)] = 0, -1

    def _recalled(self, count: int, reward: Any) -> list[Tensor]:
        memory, action = self._past or (
            torch.zeros(count, *self.module.past[0].shape),
            torch.full([count], -1),
        )
        if len(memory) != count:
            raise InputError(f"the policy remembers {len(memory)} games, not {count}; reset() it first")
        return [memory, action, torch.tensor(np.asarray(reward, np.float32)) * (action >= 0)]

    def _appraised(self, observation: Any, mask: Any, reward: Any) -> tuple[np.ndarray, Tensor | None]:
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
            if self.module.past:
                q, memory = self.module(*tensors, *self._recalled(len(tensors[0]), reward))
            else:
                q, memory = self.module(*tensors), None
        return np.where(legal, q.numpy().reshape(legal.shape), np.float32(ILLEGAL)), memory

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
