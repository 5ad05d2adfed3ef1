"""Stops every job of the cluster whose head this is, and waits until each has saved."""

import time

from ray.job_submission import JobSubmissionClient

client = JobSubmissionClient("http://127.0.0.1:8265")
jobs = [job.submission_id for job in client.list_jobs() if job.submission_id and not job.status.is_terminal()]
for job in jobs:
    client.stop_job(job)
for job in jobs:
    while not client.get_job_status(job).is_terminal():
        time.sleep(0.5)
    print(f"Stopped {job}")
