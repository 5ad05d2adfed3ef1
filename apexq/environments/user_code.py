"""Imports the code that a config names, and takes it to the processes that need it."""

import importlib
import pickle
import secrets
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Self

from apexq.environments.role_imports import ROLES
from apexq_core.errors import BrokenContract, InputError
from apexq_core.task import Task

_GIVEN: dict[str, Callable[..., Any]] = {}


def imported(module: str) -> ModuleType:
    """The working folder comes first, as for `python -m`. It then stays last, for what is imported later."""
    if module.partition(".")[0] in ROLES:
        raise InputError(f"{module!r} is the name of one of apexq's packages; please rename yours")
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        importlib.invalidate_caches()
        return importlib.import_module(module)
    finally:
        sys.path.remove(folder)
        _extend_path([folder])


def name_of(function: Callable[..., Any]) -> str:
    """`module:name` for a function that is given itself. One that no import finds is kept here."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    if getattr(sys.modules.get(module), name, None) is not function:
        known = (each for each, other in _GIVEN.items() if other is function)
        module, name = "__main__", next(known, f"function_{secrets.token_hex(4)}")
        _GIVEN[name] = function
    return f"{module}:{name}"


def given(name: str) -> Any:
    """What a name of the running program stands for now, or None for any other name."""
    module, _, attribute = name.partition(":")
    if module != "__main__":
        return None
    if (found := _GIVEN.get(attribute) or getattr(sys.modules[module], attribute, None)) is None:
        raise InputError(
            f"{name} was defined by the program that trained this run; "
            f"define `{attribute}` as that function here too, and use the run from Python"
        )
    return found


def factory(key: str, name: str | None) -> Any:
    if name is None:
        return None
    module, _, attribute = name.partition(":")
    with blaming(f"{key}={name}"):
        return given(name) or getattr(imported(module), attribute)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """An error in a user's code is a mistake in the input."""
    try:
        yield
    except (InputError, BrokenContract) as error:
        raise InputError(f"{what}: {error}") from None
    except Exception as error:
        places = [f" ({each.filename}:{each.lineno})" for each in traceback.extract_tb(error.__traceback__)]
        own = [place for place in places if str(Path.cwd()) in place and "site-packages" not in place]
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        raise InputError(f"{what}: {cause}{own[-1] if own else ''}") from error


@dataclass(frozen=True)
class Shipment:
    """A task with the source of the working folder's modules, so that no node needs a copy of those, and a
    role that restarts runs what the others run. It is also the finder that imports them."""

    task: bytes
    sources: dict[str, tuple[str, bytes]]  # by module: its file, and that file's contents
    path: list[str]

    @classmethod
    def of(cls, task: Task) -> Self:
        from ray import cloudpickle

        installed = [Path(sysconfig.get_path(kind)).resolve() for kind in ("stdlib", "purelib", "platlib")]
        sources: dict[str, tuple[str, bytes]] = {}
        for name, module in list(sys.modules.items()):
            top, file = (
                name.partition(".")[0],
                Path(str(vars(module).get("__file__") if isinstance(module, ModuleType) else "")),
            )
            own = top not in (*ROLES, "apexq", "apexq_core") and file.suffix == ".py"
            place = Path.cwd().joinpath(*name.split("."))
            if (
                own
                and file in (place.with_suffix(".py"), place / "__init__.py")
                and not any(map(file.is_relative_to, installed))
            ):
                sources[name] = str(file), file.read_bytes()
                while name := name.rpartition(".")[0]:  # a package may have no file of its own
                    place = place.parent
                    sources.setdefault(name, (str(place / "__init__.py"), b""))
        with blaming("your code cannot be sent to Ray's workers"):
            return cls(cloudpickle.dumps(task), sources, [str(Path(each).absolute()) for each in sys.path])

    def unpack(self) -> Task:
        sys.meta_path.insert(0, self)
        _extend_path(self.path)
        return pickle.loads(self.task)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        file, source = self.sources[name]

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str | None) -> CodeType:
                return self.source_to_code(source, file)

        return spec_from_file_location(name, file, loader=Loader(name, file))


def _extend_path(folders: list[str]) -> None:
    sys.path.extend(folder for folder in folders if folder not in sys.path)
