"""Which learner a config asks for."""

from apexq_core.config import Config
from apexq_core.task import Spec
from learner.learner import Learner
from learner.policy_gradient.learner import PolicyLearner
from learner.q_learning.learner import QLearner


def make_learner(config: Config, spec: Spec, incarnation: int = 0) -> Learner:
    return (PolicyLearner if config.on_policy else QLearner)(config, spec, incarnation)
