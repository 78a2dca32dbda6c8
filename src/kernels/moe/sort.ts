/**
 * Sorts the assignments by expert, so that each expert's tokens are consecutive rows for the grouped matmul. An expert
 * takes however many tokens it is assigned. With three experts:
 *
 *   choices   2 0 2 1 0     each assignment's expert
 *   slots     3 0 4 2 1     its row in sorted order
 *   offsets   0 2 3 5       where each expert's rows start, and where the last one's end
 *
 * It is a stable counting sort in two launches, with the assignments cut into blocks, and a bin for each expert. The
 * first launch counts, and the second places. NONE has a bin after the last expert's. An atomic counter would be
 * shorter, but the order of the rows would vary from run to run, and with it the rounding of each expert's weight
 * gradient.
 *
 * Gale et al. 2022, "MegaBlocks: Efficient Sparse Training with Mixture-of-Experts", arXiv:2211.15841, makes the case
 * for dropping no tokens.
 */

import { ceilDiv } from "../../util/math.ts";
import { type Kernel, oneThreadEach } from "../kernel.ts";

export interface SortSpec {
  assignments: number;
  experts: number;
}

/** The second launch loops over all blocks and then over its own block, so √n blocks of √n keep both loops short. */
function blocksOf({ assignments, experts }: SortSpec): Record<"assignments" | "block" | "blocks" | "bins", number> {
  const block = Math.ceil(Math.sqrt(assignments));
  return { assignments, block, blocks: ceilDiv(assignments, block), bins: experts + 1 };
}

/** The length of `counts`. */
export function sortCounts(spec: SortSpec): number {
  const { blocks, bins } = blocksOf(spec);
  return blocks * bins;
}

const OWN_BLOCK_AND_BIN = /* wgsl */ `
  let block = task / params.bins;
  let bin = task % params.bins;
  let start = block * params.block;
  let end = min(start + params.block, params.assignments);`;

const BIN_OF = "fn bin_of(assignment: u32) -> u32 { return min(load_choices(assignment), params.bins - 1); }";

/** counts[block, bin] is how many of the block's assignments fall in that bin or a lower one. */
export function sortCountKernel(spec: SortSpec): Kernel<"choices" | "counts"> {
  return {
    name: "moe-sort-count",
    buffers: { choices: "read ints", counts: "write ints" },
    sizes: blocksOf(spec),
    grid: oneThreadEach(sortCounts(spec)),
    code: () => /* wgsl */ `
      ${BIN_OF}

      // One invocation owns one bin of one block.
      fn run(task: u32) {
        ${OWN_BLOCK_AND_BIN}
        var count = 0u;
        for (var assignment = start; assignment < end; assignment++) { count += u32(bin_of(assignment) <= bin); }
        store_counts(task, count);
      }`,
    flops: spec.assignments * spec.experts,
  };
}

/** `slots` gives each assignment's row in sorted order, and `offsets` [experts + 1] where each expert's rows start. */
export function sortPlaceKernel(spec: SortSpec): Kernel<"choices" | "counts" | "slots" | "offsets"> {
  return {
    name: "moe-sort-place",
    buffers: { choices: "read ints", counts: "read ints", slots: "write ints", offsets: "write ints" },
    sizes: blocksOf(spec),
    grid: oneThreadEach(sortCounts(spec)),
    code: () => /* wgsl */ `
      ${BIN_OF}

      // One invocation places the assignments of one bin of one block. Their rows come after those of all lower bins,
      // and after those of the same bin in earlier blocks.
      fn run(task: u32) {
        ${OWN_BLOCK_AND_BIN}
        var slot = 0u;
        for (var other = 0u; other < params.blocks; other++) {
          let bins_before = bin + u32(other < block);
          if (bins_before > 0) { slot += load_counts(other * params.bins + bins_before - 1); }
        }
        if (block == 0) { store_offsets(bin, slot); }
        for (var assignment = start; assignment < end; assignment++) {
          if (bin_of(assignment) == bin) {
            store_slots(assignment, slot);
            slot++;
          }
        }
      }`,
    flops: 2 * spec.assignments * spec.experts,
  };
}
