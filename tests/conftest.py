import gymnasium
import pytest
import torch

from apexq.runtime.on_ray import session
from apexq.settings.gpu import Gpu
from apexq.settings.machine import Machine
from tests.support.fake_cuda import fake_cuda
from tests.support.toys import tiny


@pytest.fixture(autouse=True)
def cuda_or_its_stand_in(request, monkeypatch):
    if not request.node.get_closest_marker("gpu") or torch.cuda.is_available():
        yield
        return
    monkeypatch.setattr("apexq.settings.machine.probe", lambda: Gpu(80 * 10**9, 80 * 10**9))
    with fake_cuda():
        yield


@pytest.fixture(scope="session", autouse=True)
def own_notes_of_trust(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="module")
def cluster():
    """One Ray, started as the product starts it for a user, with OMP_NUM_THREADS=64 inherited."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "LOCAL", session.LOCAL | {"OMP_NUM_THREADS": "64"})
        with session.ray_session(tiny(), Machine(cores=2, memory_bytes=4 * 10**9)):
            yield


@pytest.fixture(autouse=True)
def repeatable_torch():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def register(request):
    """Gives an environment a Gymnasium id for this test."""

    def register(entry_point, **kwargs):
        name = f"Test{abs(hash(request.node.nodeid))}-v0"
        gymnasium.register(name, entry_point, kwargs=kwargs)
        request.addfinalizer(lambda: gymnasium.registry.pop(name))
        return name

    return register


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames or item.get_closest_marker("cluster"):
            item.add_marker(pytest.mark.slow)
