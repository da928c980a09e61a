#!/bin/bash
# Tokenizes and packs on one CPU node, so that no GPU waits for it.
#   sbatch [sbatch options] prepare.sbatch CONFIG.yaml [--key value ...]
#SBATCH --job-name=longhaul-prepare
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=02:00:00
#SBATCH --output=%x-%j.out

# sbatch runs a copy of this file. The library is beside the original, or installed with the longhaul on PATH.
unset "${!SQUEUE_@}" SLURM_CLUSTERS
read -r original < <(squeue --noheader --jobs="${SLURM_JOB_ID:?submit this script with sbatch}" --format=%o)
while [[ ! -f $original && $original == *" "* ]]; do original=${original% *}; done # an older Slurm adds the arguments
library=$(dirname "$original")/longhaul-job.sh
[[ -f $library ]] || library=$(dirname "$(command -v longhaul)")/../share/longhaul/jobs/longhaul-job.sh
# shellcheck source-path=SCRIPTDIR source=longhaul-job.sh
source "$library" || exit 2

prepare_data "$@"
