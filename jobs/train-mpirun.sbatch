#!/bin/bash
# Trains under mpirun, where srun has no PMIx, and requeues itself until the run is finished.
# For GPUs, add --gpus-per-node equal to --ntasks-per-node.
#   sbatch [sbatch options] train-mpirun.sbatch CONFIG.yaml [--key value ...]
#SBATCH --job-name=longhaul
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.out

# sbatch runs a copy of this file. The library is beside the original, or installed with the longhaul on PATH.
original=$(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o)
program=$(command -v longhaul)
# shellcheck source-path=SCRIPTDIR
PATH=$(dirname "${original%%.sbatch*}"):${program%/*}/../share/longhaul/jobs source longhaul-job.sh || exit 2

train_with_mpirun "$@"
