"""A run's metrics in Weights & Biases, which is an optional extra."""

import secrets
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from apexq.settings import values as settings
from apexq_core.config import Config
from apexq_core.errors import InputError, RunError


def check_wandb(config: Config) -> None:
    if config.wandb_project is not None and getattr(find_spec("wandb"), "origin", None) is None:
        raise InputError("wandb_project needs the wandb package: pip install wandb")


class WeightsAndBiases:
    """A resumed run goes on in the same W&B run, whose id is kept in the run folder."""

    def __init__(self, config: Config, folder: Path) -> None:
        import wandb

        if not (id_file := folder / "wandb_id").exists():
            id_file.write_text(secrets.token_hex(8))
        try:
            self._run = wandb.init(
                project=config.wandb_project,
                name=folder.resolve().name,
                id=id_file.read_text().strip(),
                resume="allow",
                reinit="create_new",  # the program may have a run of its own
                dir=folder,
                # The command line may hold Redis's password, and the console is the driver's own.
                settings=wandb.Settings(console="off", quiet=True, x_disable_meta=True),
            )
        except wandb.Error as error:
            raise RunError(f"Weights & Biases would not start: {error}") from None
        self._run.config.update(settings.in_force(config), allow_val_change=True)
        self._run.define_metric("*", step_metric="frames")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._run.finish(exit_code=int(kind is not None))

    def add(self, scalars: Mapping[str, float | None], frames: int) -> None:
        self._run.log(
            {name: value for name, value in scalars.items() if value is not None} | {"frames": frames}
        )
