"""Ends a local Ray whose driver was killed: `python -P reaper.py FOLDER PID...`, with a pipe as its input.

Ray's agents would linger for a minute, and a worker that is frozen for ever.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil


def family(parents: set[psutil.Process]) -> set[psutil.Process]:
    """Those that still live, and all their descendants."""
    found = set()
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            if parent not in found and parent.is_running():
                found |= {parent, *parent.children(recursive=True)}
    return found


def kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


if __name__ == "__main__":
    folder, *pids = sys.argv[1:]
    known = roots = {process for process in psutil.process_iter() if str(process.pid) in pids}
    while True:
        known = {process for process in known if process.is_running()} | family(roots)
        if select.select([sys.stdin], [], [], 2)[0]:
            break
    kill(family(known))
    shutil.rmtree(folder, ignore_errors=True)
