"""PPO (Schulman et al., 2017): epochs of minibatches, under a clip or an adaptive penalty."""

import numpy as np

from apexq_core.messages import Figures
from learner.policy_gradient.learner import PolicyLearner
from learner.policy_gradient.maths import DRIFT, adapted_penalty
from learner.policy_gradient.update import PPO


class PPOLearner(PolicyLearner):
    rule_type = PPO

    def _improve(self, rng: np.random.Generator, acted: np.ndarray) -> Figures:
        config, rule, figures = self._config.ppo, self._rule, self._epochs(rng)
        if config.objective == "kl_penalty":
            drift = rule.samples.drift(self._log_probs(), config.clip).tolist()
            rule.penalty.fill_(adapted_penalty(rule.penalty.item(), drift[0], config.kl_target))
            figures |= zip(DRIFT, drift, strict=True)
        return figures
