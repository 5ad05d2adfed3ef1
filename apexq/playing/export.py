"""A policy as an ONNX model."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch

from apexq.playing.agent import Agent
from apexq.playing.greedy import ActionValues
from apexq_core.errors import InputError


def export_onnx(agent: Agent, path: Path) -> None:
    model = ActionValues(agent).eval()
    inputs = [*model.inputs, *model.past]
    example = tuple(torch.from_numpy(np.ones((2, *each.shape), each.dtype)) for each in inputs)
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that it lacks
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                model,
                example,
                input_names=[each.name for each in inputs],
                output_names=[agent.config.method.output, *["next_memory"] * bool(model.past)],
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
