"""From presets, files and arguments to a config that fits the machine."""
