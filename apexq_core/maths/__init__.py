"""Pure functions: returns, temporal differences and statistics."""
