"""Makes a run's curves show in Ray's dashboard, and says where."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from apexq.monitoring.boards import run_id
from apexq.monitoring.live_server import serving
from apexq.runtime.on_ray.session import dashboard_address, environment
from apexq.storage.run_folder import RunFolder
from apexq_core.config import Config

WATCHED = "APEXQ_WATCHED"  # a folder of links to runs, which a cluster's own page shows
GRAFANA, PROMETHEUS = "RAY_GRAFANA_HOST", "RAY_PROMETHEUS_HOST"


@contextmanager
def own_page(config: Config, folder: RunFolder) -> Iterator[str | None]:
    """Yields the address of a page that a Ray started within will embed, unless Ray is told of a Grafana."""
    if not config.dashboard or os.environ.get(GRAFANA):
        yield None
        return
    with (
        serving(lambda: {run_id(folder.path): folder.path}) as address,
        environment({GRAFANA: address, PROMETHEUS: address}),
    ):
        yield address


def addresses(config: Config, page: str | None) -> dict[str, str]:
    """Of the dashboard's Metrics tab, and of the run's own page, where there are such. Ray must be up."""
    ray = dashboard_address() if config.runtime == "ray" else None
    found = {"dashboard": ray and f"http://{ray}/#/metrics", "curves": page}
    return {name: address for name, address in found.items() if address}


class Link:
    """The run's entry among those that a cluster's page shows."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder, self._name, self._watched = folder, name, os.environ.get(WATCHED)
        self._target: Path | None = None

    def follow(self) -> None:
        """Call often, as the folder may move."""
        if not self._watched or self._target == self._folder.path:
            return
        self._target, link = self._folder.path, Path(self._watched, self._name)
        try:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(self._target.resolve())
        except OSError as error:
            self._folder.notice(f"the dashboard will not show the run: cannot write {link}: {error.strerror}")
