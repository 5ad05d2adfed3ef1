"""The table of metrics, and the places where they are shown."""
