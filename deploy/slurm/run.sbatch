#!/usr/bin/env bash
# One run over several nodes:  sbatch deploy/slurm/run.sbatch runs/pong pong [KEY=VALUE ...]
# Submit it from the root of the checkout, on a disk that the nodes share, with `apexq` on the PATH.
# A node with a GPU learns, and nodes without one play. Add your site's --partition and --account to both parts.
#SBATCH --job-name=apexq --time=4:00:00 --requeue --signal=B:USR1@180 --open-mode=append
#SBATCH --nodes=1 --ntasks-per-node=1 --cpus-per-task=8 --mem=48G --gres=gpu:1
#SBATCH hetjob
#SBATCH --time=4:00:00 --requeue
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=16 --mem=16G
set -euo pipefail
source deploy/slurm/requeue.sh
run=$1 && shift

# Other jobs may share these nodes, so the ports, the folder and the token are this job's own.
free_port='import socket; print(socket.create_server(("", 0)).getsockname()[1])'
port=$(python -c "$free_port")
APEXQ_HEAD=$(hostname) RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export APEXQ_HEAD RAY_AUTH_TOKEN RAY_AUTH_MODE=token
flags=(--block --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 --object-store-memory=1000000000)

# Slurm signals every process of a job, and the head must outlive that until the run is saved.
env --block-signal=TERM,USR1 bash deploy/service.sh head "${flags[@]}" \
  --port="$port" --include-dashboard=false --temp-dir="/tmp/apexq-$SLURM_JOB_ID" &
head=$!
trap 'set +e; pkill -KILL -P $head; kill -KILL $head; rm -rf "/tmp/apexq-$SLURM_JOB_ID"' EXIT
until ray health-check --address="$APEXQ_HEAD:$port" &>/dev/null; do kill -0 $head && sleep 1 || exit 1; done
# A worker that is lost costs only its own actors.
srun --het-group=1 --no-kill --kill-on-bad-exit=0 --wait=0 bash deploy/service.sh worker "${flags[@]}" \
  --address="$APEXQ_HEAD:$port" --num-cpus="$SLURM_CPUS_PER_TASK_HET_GROUP_1" --num-gpus=0 &

with_requeue apexq train "$@" --out "$run" --resume --address "$APEXQ_HEAD:$port"
