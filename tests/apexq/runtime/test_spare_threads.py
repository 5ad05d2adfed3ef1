import time

import torch

from apexq.runtime import spare_threads
from apexq.settings.machine import idle_seconds, usable_cpus
from apexq_core.device import torch_threads


def test_the_learner_takes_the_cores_that_others_leave_and_gives_them_back(monkeypatch):
    monkeypatch.setattr(spare_threads, "PERIOD_SECONDS", 0)
    free, found = [0, 1.9, 1.3, 0.2, 2.7, 64], []
    lender = spare_threads.SpareThreads(1, 2, iter((at, sum(free[: at + 1])) for at in range(9)).__next__)
    with torch_threads(1):
        for _ in free[1:]:
            lender.adjust()
            found.append(torch.get_num_threads())
    assert found == [2, 1, 1, 3, 3]


def test_idle_time_grows_no_faster_than_the_cores_allow():
    start, before = time.monotonic(), idle_seconds()
    time.sleep(0.05)
    grown = idle_seconds() - before
    assert 0 <= grown <= (time.monotonic() - start + 0.02) * len(usable_cpus())
