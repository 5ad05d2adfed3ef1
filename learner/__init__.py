"""Learning: the update rules, the mirror of the replay's frames, and the target network."""
