import { type Kernel, NONE, oneThreadEach, quadsIn } from "../kernel.ts";

/** `table` holds the rows for the ids from `firstId` on: one block of the vocabulary, or all of it. */
export interface EmbeddingSpec {
  tokens: number;
  width: number;
  firstId: number;
  ids: number;
}

/** The gradient is summed over this many tokens a launch, which bounds both the search for repeats and each sum. */
export const REPEAT_WINDOW = 2048;

/** Marks a token whose id came earlier in its window. */
const IS_REPEAT = "0x80000000u";

/** Ids outside the table give zeros, so the blocks of a vocabulary can simply be added. */
export function embeddingKernel({ tokens, width, firstId, ids }: EmbeddingSpec): Kernel<"ids" | "table" | "y"> {
  return {
    name: "embedding",
    buffers: { ids: "read ints", table: "read quads", y: "write quads" },
    sizes: { first_id: firstId, rows: ids, quads: quadsIn(width) },
    grid: oneThreadEach(tokens * quadsIn(width)),
    code: () => /* wgsl */ `
      // One invocation owns one quad of y.
      fn run(task: u32) {
        let row = load_ids(task / params.quads) - params.first_id; // Lower ids wrap around to huge rows.
        var value = vec4f(0);
        if (row < params.rows) { value = load_table(row * params.quads + task % params.quads); }
        store_y(task, value);
      }`,
    flops: 0,
    sparseBytes: 8 * tokens * width,
  };
}

/** Chains the tokens that share an id: `links[t]` is the distance to the next one in t's window, or 0 at the end. */
export function linkRepeatsKernel(tokens: number): Kernel<"ids" | "links"> {
  return {
    name: "embedding-links",
    buffers: { ids: "read ints", links: "write ints" },
    sizes: {},
    grid: oneThreadEach(tokens),
    code: () => /* wgsl */ `
      // One invocation owns one token.
      fn run(token: u32) {
        let id = load_ids(token);
        let start = token / ${REPEAT_WINDOW} * ${REPEAT_WINDOW};
        var link = 0u;
        for (var later = token + 1; later < min(start + ${REPEAT_WINDOW}, params.tasks); later++) {
          if (load_ids(later) == id) { link = later - token; break; }
        }
        for (var earlier = start; earlier < token; earlier++) {
          if (load_ids(earlier) == id) { link |= ${IS_REPEAT}; break; }
        }
        store_links(token, link);
      }`,
    flops: tokens * Math.min(tokens, REPEAT_WINDOW),
  };
}

/** For one window of tokens. It stores only the rows of the ids that occur, so `d_table` must be accumulated into. */
export function embeddingGradientKernel(
  spec: EmbeddingSpec,
  paddingId = NONE,
): Kernel<"ids" | "links" | "d_y" | "d_table"> {
  const { tokens, width, firstId, ids } = spec;
  return {
    name: "embedding-dtable",
    buffers: { ids: "read ints", links: "read ints", d_y: "read quads", d_table: "write quads" },
    sizes: { padding_id: paddingId, first_id: firstId, rows: ids, quads: quadsIn(width) },
    grid: oneThreadEach(tokens * quadsIn(width)),
    code: () => /* wgsl */ `
      // There are no float atomics. Instead an id's first token owns its row, and walks the chain of its repeats.
      fn run(task: u32) {
        var token = task / params.quads;
        let quad = task % params.quads;
        let id = load_ids(token);
        let row = id - params.first_id;
        if (row >= params.rows || id == params.padding_id || load_links(token) >= ${IS_REPEAT}) { return; }
        var sum = vec4f(0);
        loop {
          sum += load_d_y(token * params.quads + quad);
          let distance = load_links(token) & ~${IS_REPEAT};
          if (distance == 0) { break; }
          token += distance;
        }
        store_d_table(row * params.quads + quad, sum);
      }`,
    flops: tokens * width,
    sparseBytes: 12 * tokens * width,
  };
}
