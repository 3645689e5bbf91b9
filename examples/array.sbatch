#!/bin/bash
#SBATCH --array=0-3
#SBATCH --cpus-per-task=2
#SBATCH --time=8:00:00
#SBATCH --requeue

# A bucket per array index, without Sisyphus:  sbatch array.sbatch SOURCE OUT [options of `sis-datasets run`]
# After a time limit or a failure, submit the same line again. Finished buckets end at once, and the others resume.
# Keep --array as it was; to run only some buckets, also set BUCKETS to their total.
# For more buckets than an array may have, submit several, each with the FIRST bucket that its index 0 stands for.
source=$1 out=$2
shift 2
exec sis-datasets run "$source" --out "$out" \
    --concurrent "${BUCKETS:-$SLURM_ARRAY_TASK_COUNT}" --bucket "$((${FIRST:-0} + SLURM_ARRAY_TASK_ID))" "$@"
