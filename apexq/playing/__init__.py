"""A trained policy: loading, evaluating, filming and exporting it."""
