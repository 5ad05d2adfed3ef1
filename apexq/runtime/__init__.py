"""Where the roles run: in this process, or on Ray."""
