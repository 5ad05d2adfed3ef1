"""From a config to its objective."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from apexq_core.config import Config
from apexq_core.losses.categorical import Categorical
from apexq_core.losses.histogram import Histogram
from apexq_core.losses.quantiles import Quantiles
from apexq_core.losses.temporal_difference import TemporalDifference
from apexq_core.objectives import Objective
from apexq_core.task import Spec


def make_objective(config: Config, spec: Spec) -> Objective:
    switches = {Categorical: config.network.atoms, Quantiles: config.quantiles, Histogram: config.binned}
    built_in = next((each for each, on in switches.items() if on), TemporalDifference)
    factory: Any = spec.objective or built_in
    parameters = inspect.signature(factory).parameters
    offered = {"config": config, "actions": spec.actions}
    arguments = {name: value for name, value in offered.items() if name in parameters} | config.objective
    return Objective(partial(factory, **arguments) if takes_batches(factory) else factory(**arguments))


def takes_batches(factory: Callable[..., Any]) -> bool:
    """Whether it is the objective itself, and not what makes one."""
    parameters = inspect.signature(factory).parameters.values()
    return not inspect.isclass(factory) and sum(each.default is each.empty for each in parameters) >= 3
