"""Many runs: the grid of a sweep, running it, and reports."""
