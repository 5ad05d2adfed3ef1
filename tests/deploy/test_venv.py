"""`make` on a machine whose Python is too old. The programs here are scripts that record their calls."""

import shutil
import subprocess
import sys

import pytest

from tests.support.hosts import ROOT

FITTING = """#!/bin/sh
echo "$@" >> calls
[ "$2" != venv ] || { mkdir -p .venv/bin; cp "$0" .venv/bin/python; }
"""


@pytest.fixture
def checkout(tmp_path):
    """With a `python3` that does not fit, and the `.venv` that it has left."""
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    shutil.copy(ROOT / ".python-version", tmp_path)
    for name in ("bin/python3", ".venv/bin/python"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).symlink_to(shutil.which("false"))
    for name in ("bash", "dirname", "rm", "uname", "mkdir", "cp"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def set_up(checkout):
    return subprocess.run(
        ["bash", "deploy/venv.sh", "dev"],
        cwd=checkout,
        env={"PATH": str(checkout / "bin")},
        capture_output=True,
        text=True,
    )


def test_with_no_fitting_python_one_line_says_what_to_install_and_then_it_works(checkout):
    done = set_up(checkout)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "needs Python 3.14" in done.stderr
    (checkout / "bin/python3.14").write_text(FITTING)
    (checkout / "bin/python3.14").chmod(0o755)
    assert set_up(checkout).returncode == 0
    calls = (checkout / "calls").read_text().splitlines()
    assert calls[-1].endswith("-e .[dev]") and calls[-2].endswith("torch") == (sys.platform == "linux")
