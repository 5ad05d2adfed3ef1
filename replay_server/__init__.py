"""Storing: compressed chunks, priorities, sampling and pacing."""
