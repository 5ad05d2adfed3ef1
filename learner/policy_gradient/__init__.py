"""The learner of PPO and TRPO."""
