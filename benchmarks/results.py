"""Where measurements are made and kept."""

import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click


class Results:
    def __init__(self, out: Path) -> None:
        self.out = out
        out.mkdir(parents=True, exist_ok=True)

    def new_run(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.out))

    def of(self, measure: str) -> list[dict[str, Any]]:
        lines = map(json.loads, (self.out / "results.jsonl").read_text().splitlines())
        return [line for line in lines if line["measure"] == measure]

    def add(self, measure: str, **values: Any) -> None:
        with (self.out / "results.jsonl").open("a") as file:
            file.write(json.dumps({"measure": measure, **values}) + "\n")
        shown = {key: round(value, 2) if isinstance(value, float) else value for key, value in values.items()}
        click.echo(f"{measure}: " + ", ".join(f"{key} {value}" for key, value in shown.items()))


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that no library's threads or memory outlive its turn."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
