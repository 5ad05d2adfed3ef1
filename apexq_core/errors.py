"""The two ways in which a command fails."""


class InputError(ValueError):
    """A mistake in what the user asked for. The command line exits with 2."""


class RunError(RuntimeError):
    """A run that started and could not go on. The command line exits with 1."""


class BrokenContract(RunError):
    """An environment gave what cannot be learned from. Starting it again would not help."""

    def __str__(self) -> str:
        return f"the environment gave {self.args[0]}"
