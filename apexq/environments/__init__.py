"""Names of games, their published scores, and users' own code."""
