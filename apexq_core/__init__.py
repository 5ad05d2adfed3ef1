"""What actors, the replay server and the learner share: config, networks, maths and messages."""
