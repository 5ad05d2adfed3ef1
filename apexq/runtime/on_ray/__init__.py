"""The roles as Ray actors, and their supervision."""
