#!/bin/bash
# Runs an arms file as a Slurm job array, a shard a task. Submit it again to finish what is missing.
#   sbatch --array=0-3 --gpus=1 arms/sweep.sbatch ARMS_FILE OUT_DIR [FLAGS…]
# OUT_DIR must be on storage that all nodes share. Afterwards: streambench summarize OUT_DIR
#SBATCH --job-name=streambench
#SBATCH --array=0-3
#SBATCH --time=12:00:00
# Tasks on one node would share ports and disturb each other's timings.
#SBATCH --exclusive
# Time to put caps back before the limit kills the job.
#SBATCH --signal=B:TERM@120
set -euo pipefail

arms=${1:?give the arms file}
out=${2:?give the output folder}
shift 2

# An exclusive job is given all of the node's cards. The run caps and measures those that it inherits, so keep only as many as --gpus asked for.
if [ -n "${CUDA_VISIBLE_DEVICES:-}" ]; then
  gpus=${SLURM_GPUS:-1}
  CUDA_VISIBLE_DEVICES=$(cut -d, -f "1-${gpus##*:}" <<<"$CUDA_VISIBLE_DEVICES")
  export CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER=PCI_BUS_ID
fi

# To run only some tasks again, set SHARDS to the size of the whole array.
shards=${SHARDS:-$SLURM_ARRAY_TASK_COUNT}
exec streambench run "$arms" --out "$out" --shard "$SLURM_ARRAY_TASK_ID/$shards" "$@"
