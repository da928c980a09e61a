#!/bin/bash
# Trains on GPU nodes under srun, one rank a GPU, and requeues itself until the run is finished.
#   sbatch [sbatch options] train-gpu.sbatch CONFIG.yaml [--key value ...]
# --nodes may be a range, such as 2-8. The tasks below only reserve a node's CPUs: the GPUs decide how many ranks start.
#SBATCH --job-name=longhaul
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.out

# sbatch runs a copy of this file. The library is beside the original, or installed with the longhaul on PATH.
unset "${!SQUEUE_@}" SLURM_CLUSTERS
read -r original < <(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o)
while [[ ! -f $original && $original == *" "* ]]; do original=${original% *}; done # an older Slurm adds the arguments
library=$(dirname "$original")/longhaul-job.sh
[[ -f $library ]] || library=$(dirname "$(command -v longhaul)")/../share/longhaul/jobs/longhaul-job.sh
# shellcheck source-path=SCRIPTDIR source=longhaul-job.sh
source "$library" || exit 2

train_on_gpus "$@"
