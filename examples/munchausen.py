"""Munchausen DQN (Vieillard et al., 2020), as an objective of your own. From this folder:

apexq train CartPole-v1 learner.objective=munchausen:loss stop.score=475
apexq train pong learner.objective=munchausen:loss learner.n_step=1 objective.alpha=0.8
"""

import torch
from torch.nn import functional as F


def loss(batch, online, target, alpha=0.9, tau=0.03, floor=-1.0):
    """Soft Q-learning, with the scaled log-probability of the action added to the reward."""
    action = batch.action[:, None]
    with torch.no_grad():
        log_policy = (target(batch.state) / tau).log_softmax(dim=1)
        bonus = (tau * log_policy.gather(1, action)[:, 0]).clamp(min=floor)
        soft_value = tau * (target(batch.next_state) / tau).logsumexp(dim=1)
        goal = batch.reward + alpha * bonus + batch.discount * soft_value
    q = online(batch.state).gather(1, action)[:, 0]
    metrics = {"mean_q": q.mean(), "bonus": bonus.mean()}
    return F.huber_loss(q, goal, reduction="none"), goal - q, metrics
