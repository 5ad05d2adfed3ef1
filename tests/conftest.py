import pytest
import torch

from apexq.runtime.on_ray import session
from apexq.settings.machine import Machine
from tests.support.toys import tiny


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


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
