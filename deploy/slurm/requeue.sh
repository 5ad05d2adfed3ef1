# For the batch files:  with_requeue COMMAND...
# The command saves on a signal. After the warning of the time limit, SIGUSR1, the job is queued again;
# after a preemption Slurm does that itself.
with_requeue() {
  local code=0 out_of_time=
  "$@" &
  local job=$!
  trap 'out_of_time=yes; kill -USR1 $job' USR1
  trap 'kill -USR1 $job' TERM # it may have had that one too, and a second would cut its save short
  while kill -0 $job 2>/dev/null; do wait $job || true; done
  wait $job || code=$?
  if [ -n "$out_of_time" ] && [ $code -gt 128 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
  return $code
}
