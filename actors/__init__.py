"""Playing: games, exploration, chunks with first priorities, and evaluation."""
