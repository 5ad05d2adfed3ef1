"""Learning: the update rule, the mirror of the replay's frames, and the target network."""
