#!/bin/bash
# Checks the kernels, the collectives and the layouts on a new cluster, started as train-gpu.sbatch starts a run.
#   sbatch [sbatch options] selftest.sbatch [--key value ...]
#SBATCH --job-name=longhaul-selftest
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=00:20:00
#SBATCH --output=%x-%j.out

# sbatch runs a copy of this file. The library is beside the original, or installed with the longhaul on PATH.
unset "${!SQUEUE_@}" SLURM_CLUSTERS
read -r original < <(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o)
while [[ ! -f $original && $original == *" "* ]]; do original=${original% *}; done # an older Slurm adds the arguments
library=$(dirname "$original")/longhaul-job.sh
[[ -f $library ]] || library=$(dirname "$(command -v longhaul)")/../share/longhaul/jobs/longhaul-job.sh
# shellcheck source-path=SCRIPTDIR source=longhaul-job.sh
source "$library" || exit 2

selftest_with_srun "$@"
