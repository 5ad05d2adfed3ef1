"""The DQN family's learner."""
