"""The built-in objectives of the DQN family."""
