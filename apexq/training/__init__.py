"""The driver: its loop, resuming, when to evaluate and to save, signals and the watchdog."""
