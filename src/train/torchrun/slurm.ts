import type { TorchrunOptions } from "./options.ts";

const CPUS_PER_GPU = 4;

/** `options` must have passed TORCHRUN_OPTIONS. No path or other text of the user's goes into the file. */
export function batchFile(options: TorchrunOptions): string {
  const { account, partition, nodes = 1, gpusPerNode = 8, time = "4:00:00" } = options;
  const directives = Object.entries({
    "job-name": "shardlab",
    account,
    partition,
    nodes,
    "ntasks-per-node": 1,
    "gpus-per-node": gpusPerNode,
    "cpus-per-task": CPUS_PER_GPU * gpusPerNode,
    time,
  }).flatMap(([name, value]) => (value === undefined ? [] : [`#SBATCH --${name}=${value}`]));
  return `#!/bin/bash
${directives.join("\n")}

# From this folder, with torchrun on the PATH: sbatch job.sbatch [--steps N]
# Submit it again to resume.
set -euo pipefail
cd "$SLURM_SUBMIT_DIR"
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node ${gpusPerNode} \\
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" train.py "$@"
`;
}
