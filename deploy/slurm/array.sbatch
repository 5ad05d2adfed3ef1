#!/usr/bin/env bash
# A sweep over an array:  sbatch --array=0-15 deploy/slurm/array.sbatch runs/study atari57 --seeds 0-4
# Submit it from the root of the checkout, on a disk that the nodes share, with `apexq` on the PATH.
# Each task has a GPU and a share of the runs. Add your site's --partition and --account.
#SBATCH --job-name=apexq-sweep --time=4:00:00 --requeue --signal=B:USR1@180 --open-mode=append
#SBATCH --array=0-3 --nodes=1 --ntasks=1 --cpus-per-task=16 --mem=64G --gres=gpu:1
set -euo pipefail
source deploy/slurm/requeue.sh
folder=$1 && shift

shard=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))/$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1))
with_requeue apexq sweep "$@" --out "$folder" --shard "$shard"
