#!/bin/bash
# An ImageNet run that survives preemption, time limits and failed processes. From a checkout:
#   sbatch scripts/imagenet.slurm imagenet/shufflenet_v2 /data/imagenet-pack /shared/runs/v2
# Every node must mount the run directory. Change the resources to suit your cluster.
#SBATCH --job-name=zoo
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=48
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail
config=$1 data=$2 output_directory=$3
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Slurm requeues a preempted job by itself, but not one that runs out of time. Requeuing sends SIGTERM, so zoo saves.
trap 'scontrol requeue "$SLURM_JOB_ID"; wait' USR1

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu --max-restarts=3 \
    --rdzv-backend=c10d --rdzv-endpoint="$first_node:29400" --rdzv-id="$SLURM_JOB_ID" \
    train.py --config "$config" --data "$data" --out "$output_directory" --resume "${@:4}" &
wait $!
