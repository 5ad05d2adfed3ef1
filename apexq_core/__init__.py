"""What actors, the replay server and the learner share: config, networks, maths and messages."""

__version__ = "0.4.0"  # here, as a checkout that is not installed has no metadata
