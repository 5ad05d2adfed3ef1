"""The parts of each method. They are named, not imported, so that a role loads only its own."""

from dataclasses import dataclass, replace

import numpy as np

from apexq_core.chunk import ROLLOUT_ROW, ROW


@dataclass(frozen=True)
class Method:
    network: str
    behaviour: str
    server: str
    learner: str
    row: np.dtype  # of its chunks
    output: str  # the name of what its network gives for each action
    # Each step is played by one version of the weights and trained on once. The actors and the learner
    # then wait for each other's latest, and no steps are saved.
    on_policy: bool


_POLICY_GRADIENT = Method(
    network="apexq_core.networks.actor_critic:ActorCritic",
    behaviour="actors.behaviours:PolicyBehaviour",
    server="replay_server.rollouts:RolloutQueue",
    learner="learner.policy_gradient.ppo:PPOLearner",
    row=ROLLOUT_ROW,
    output="log_probs",
    on_policy=True,
)
METHODS = {
    "dqn": Method(
        network="apexq_core.networks.build:q_network",
        behaviour="actors.behaviours:QBehaviour",
        server="replay_server.server:ReplayServer",
        learner="learner.q_learning.learner:QLearner",
        row=ROW,
        output="q_values",
        on_policy=False,
    ),
    "ppo": _POLICY_GRADIENT,
    "trpo": replace(
        _POLICY_GRADIENT,
        network="apexq_core.networks.actor_critic:SeparateCritic",
        learner="learner.policy_gradient.trpo:TRPOLearner",
    ),
}
# The DQN family with learner.td_lambda.
WINDOWED = replace(
    METHODS["dqn"],
    behaviour="actors.behaviours:LambdaBehaviour",
    server="replay_server.server:WindowServer",
    learner="learner.q_learning.windows:WindowLearner",
)
# The DQN family with network.recurrent.
RECURRENT = replace(
    METHODS["dqn"],
    network="apexq_core.networks.build:recurrent_network",
    behaviour="actors.sequences:SequenceBehaviour",
    server="replay_server.server:SequenceServer",
    learner="learner.q_learning.sequences:SequenceLearner",
)
