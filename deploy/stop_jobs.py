"""Ends every job of the cluster whose head this is, and waits until each has saved.

Each ends as failed: KubeRay would take a job that Ray has stopped for complete, and not start it again.
"""

import os
import signal
import time
from contextlib import suppress

from ray.job_submission import JobSubmissionClient

client = JobSubmissionClient("http://127.0.0.1:8265")
jobs = [job for job in client.list_jobs() if job.submission_id and not job.status.is_terminal()]
for job in jobs:
    if job.driver_info is None:  # it has nothing to save yet
        continue
    with suppress(ProcessLookupError):
        os.kill(int(job.driver_info.pid), signal.SIGTERM)
    while not (status := client.get_job_status(job.submission_id)).is_terminal():
        time.sleep(0.5)
    print(f"{job.submission_id} has ended as {status}")
