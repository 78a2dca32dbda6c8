/**
 * The two ends of a language model: the embedding, and the output projection with its cross-entropy. Their [vocab,
 * width] matrices can exceed WebGPU's limit on a binding, so they come in blocks of rows.
 *
 * The loss is a chunked cross-entropy. It computes `F.cross_entropy(x @ W.T, targets, reduction="none")`:
 *
 *   logits = x · Wᵀ        loss = logsumexp(logits) − logits[target]
 *   d_logits = weight · (softmax(logits) − one_hot(target))
 *
 * The logits are often the largest tensor of a step: 8,192 tokens with a vocabulary of 128,000 take 4 GB in f32. But
 * the loss is the end of the model, so its gradient needs nothing from later ops. The forward pass therefore takes a
 * chunk of rows at a time, and finishes with its logits before it makes the next chunk's:
 *
 *   for each chunk:   logits → loss → d_logits, in place → dW += d_logitsᵀ · x;  dx = d_logits · W
 *
 * Only dx is saved for the backward pass. The same idea is the fused linear cross-entropy of Hsu et al. 2024, "Liger
 * Kernel: Efficient Triton Kernels for LLM Training", arXiv:2410.10989.
 */
import type { AdapterClass } from "../../gpu/adapter.ts";
import { broadcastKernel } from "../../kernels/copy/kernel.ts";
import { logitGradientKernel, logitStatsKernel, lossKernel } from "../../kernels/cross-entropy/kernel.ts";
import {
  embeddingGradientKernel,
  embeddingKernel,
  linkRepeatsKernel,
  REPEAT_WINDOW,
} from "../../kernels/embedding/kernel.ts";
import { ceilDiv, roundUp, sum } from "../../util/math.ts";
import { addGradient, isTraining, onBackward } from "../autodiff.ts";
import { Operands } from "../operands.ts";
import { rowsOf, slice, type Tensor, type Weight, widthOf } from "../tensor.ts";
import { addTo, currentTuning, type Destination, empty, emptyLike, launch } from "../trace.ts";
import { matmul } from "./linear.ts";
import { sumRows } from "./reduce.ts";

/** Some consecutive rows of a vocabulary's matrix, from the row of the token `firstId` on. */
export interface VocabularyBlock {
  firstId: number;
  weight: Weight;
  /** An output projection may have a bias, with one value for each of the block's ids. */
  bias?: Weight;
}

/**
 * How many logits a chunk holds. Each chunk reads the whole projection three times and updates its gradient, so small
 * chunks cost memory traffic. A GPU, whose arithmetic outruns its memory, therefore gets larger chunks than a CPU.
 */
const LOGITS_PER_CHUNK: Record<AdapterClass, number> = { software: 2 ** 23, apple: 2 ** 25, gpu: 2 ** 26 };
/** One block's logits must also fit in WebGPU's default limit on a binding. */
const MAX_LOGITS_PER_BLOCK = 2 ** 25;
/** One block's matmul must not keep a slow GPU busy for long, since Windows resets a GPU after two seconds. */
const MAX_FLOPS_PER_BLOCK = 2 ** 35;
/** Slices of any width are aligned for binding at multiples of this many rows. */
const ALIGNED_ROWS = 64;

/**
 * y[t] = W[ids[t]], like `F.embedding`, from ids [tokens] to [tokens, width]. The gradient adds dy[t] to row ids[t] of
 * dW. As in PyTorch, the row of `paddingId` gets no gradient from here.
 */
export function embedding(ids: Tensor, blocks: readonly VocabularyBlock[], paddingId?: number): Tensor {
  new Operands("An embedding").integers("its ids", ids);
  const [tokens, width] = [widthOf(ids), widthOf(blocks[0].weight)];
  const y = empty("the embeddings", [tokens, width], blocks[0].weight.dtype);
  for (const [index, { firstId, weight }] of blocks.entries()) {
    const kernel = embeddingKernel({ tokens, width, firstId, ids: rowsOf(weight) });
    launch(kernel, { ids, table: weight.value(), y: index > 0 ? addTo(y) : y });
  }
  onBackward([y], ([dY]) => {
    // A token may occur many times. Its occurrences are linked, so that one thread can sum them in a fixed order.
    const links = empty("the links between repeated ids", [tokens], "u32");
    launch(linkRepeatsKernel(tokens), { ids, links });
    for (const { cut, count } of chunksOf(tokens, REPEAT_WINDOW)) {
      for (const { firstId, weight } of blocks) {
        const kernel = embeddingGradientKernel({ tokens: count, width, firstId, ids: rowsOf(weight) }, paddingId);
        launch(kernel, { ids: cut(ids), links: cut(links), d_y: cut(dY), d_table: addTo(weight.gradient()) });
      }
    }
  });
  return y;
}

export interface Targets {
  /** [tokens]: each row's next token, or NONE. */
  ids: Tensor;
  /** [1]: what each row's loss counts for in the objective, if the objective is just their sum. */
  weight?: Tensor;
}

/** Under tensor parallelism, a rank's blocks are only its share of the vocabulary, and the softmax needs them all. */
export interface VocabularyShare {
  /** The most ids that any rank has. All ranks size their chunks by this, so that their collectives match. */
  ids: number;
  /** All-gathers the statistics of each rank's logits, one rank's rows under another's. */
  gather(stats: Tensor): Tensor;
}

/** An input and its matrix. The logits are the sum of some of these: the model's own, and perhaps an adapter's. */
export interface LogitTerm {
  x: Tensor;
  /** Every term's matrix is cut into blocks at the same rows. */
  blocks: readonly VocabularyBlock[];
}

/**
 * The logits of block number `part`, for the rows that `cut` picks. They stay f32 at any precision, since the softmax
 * would magnify their rounding.
 */
export function logitsOf(terms: readonly LogitTerm[], part: number, cut = (x: Tensor): Tensor => x): Tensor {
  checkTerms(terms);
  const [m, n] = [rowsOf(cut(terms[0].x)), rowsOf(terms[0].blocks[part].weight)];
  const logits = empty("the logits", [m, n]);
  for (const [index, { x, blocks }] of terms.entries()) {
    matmul({ layout: "nt", m, n, k: widthOf(x) }, cut(x), blocks[part].weight.value(), index ? addTo(logits) : logits);
    const { bias } = blocks[part];
    if (bias) launch(broadcastKernel(m, n), { x: bias.value(), y: addTo(logits) });
  }
  return logits;
}

/** Like `logitsOf` for all the rows, and with a gradient, for a loss that needs more than the cross-entropy. */
export function wholeLogits(terms: readonly LogitTerm[], part: number): Tensor {
  const held = terms.map(withValuesHeld);
  const logits = logitsOf(held, part);
  onBackward([logits], ([dLogits]) => {
    const dXs = held.map(({ x }) => emptyLike("the logits' gradient", x));
    projectBack(held, part, dLogits, dXs);
    for (const [index, { x }] of held.entries()) addGradient(x, () => dXs[index]);
  });
  return logits;
}

/**
 * Returns each row's cross-entropy, [tokens, 1]. Given `targets.weight`, it is the end of the model: in training it adds
 * to the projection's gradient during the forward pass, and starts the backward pass. Without that weight it is an op
 * like any other, on which a loss such as DPO's can be built. Its backward pass then computes each chunk's logits again.
 */
export function crossEntropy(
  given: readonly LogitTerm[],
  targets: Targets,
  {
    share,
    logitsPerChunk = LOGITS_PER_CHUNK[currentTuning().adapterClass],
  }: { share?: VocabularyShare; logitsPerChunk?: number } = {},
): Tensor {
  const check = new Operands("The cross-entropy");
  check.integers("its targets", targets.ids);
  if (targets.weight) check.floats("its weight", targets.weight, { rows: 1, width: 1 });
  checkTerms(given, widthOf(targets.ids));
  const terms = given.map(withValuesHeld);
  const [tokens, { blocks }] = [widthOf(targets.ids), terms[0]];
  const vocab = share?.ids ?? sum(blocks.map(({ weight }) => rowsOf(weight)));
  const blockWidth = roundUp(ceilDiv(vocab, blocks.length), 4);
  const logitsPerBlock = Math.min(MAX_LOGITS_PER_BLOCK, MAX_FLOPS_PER_BLOCK / (2 * widthOf(terms[0].x)));
  const chunkRows = evenChunkRows(tokens, Math.min(logitsPerChunk / vocab, logitsPerBlock / blockWidth));
  const losses = empty("the losses", [tokens, 1]);
  const dXs = terms.map(({ x }) => emptyLike("the loss's gradient", x));

  const laterChunks: ((dLosses: Tensor) => void)[] = [];
  for (const { cut, count: rows } of chunksOf(tokens, chunkRows)) {
    const ids = cut(targets.ids);
    const stats = empty("the logits' statistics", [blocks.length * rows, 3]);
    const parts = blocks.map(({ firstId, weight }, part) => {
      const [block, logits] = [{ rows, firstId, ids: rowsOf(weight) }, logitsOf(terms, part, cut)];
      launch(logitStatsKernel(block, part, currentTuning()), { logits, targets: ids, stats });
      return { block, logits };
    });
    const softmax = empty("the softmax's totals", [rows, 2]);
    const allStats = share?.gather(stats) ?? stats;
    launch(lossKernel(rows, rowsOf(allStats) / rows), { stats: allStats, targets: ids, losses: cut(losses), softmax });

    const differentiate = (weight: Tensor, logitsFor: (part: number) => Tensor): void => {
      for (const [part, { block }] of parts.entries()) {
        const logits = logitsFor(part);
        launch(logitGradientKernel(block, currentTuning(), !targets.weight), { logits, targets: ids, softmax, weight });
        projectBack(
          terms,
          part,
          logits,
          dXs.map((dX) => (part > 0 ? addTo(cut(dX)) : cut(dX))),
          cut,
        );
      }
    };
    if (!targets.weight)
      laterChunks.push((dLosses) => differentiate(cut(dLosses), (part) => logitsOf(terms, part, cut)));
    else if (isTraining()) differentiate(targets.weight, (part) => parts[part].logits);
  }
  onBackward(targets.weight ? [] : [losses], ([dLosses]) => {
    for (const differentiate of laterChunks) differentiate(dLosses);
    for (const [index, { x }] of terms.entries()) addGradient(x, () => dXs[index]);
  });
  return losses;
}

/** The backward pass of `logitsOf`. It adds to the matrices' gradients, and writes each term's dx. */
function projectBack(
  terms: readonly LogitTerm[],
  part: number,
  dLogits: Tensor,
  dXs: readonly Destination[],
  cut = (x: Tensor): Tensor => x,
): void {
  const [rows, ids] = dLogits.shape;
  for (const [index, { x, blocks }] of terms.entries()) {
    const [{ weight, bias }, n] = [blocks[part], widthOf(x)];
    matmul({ layout: "tn", m: ids, n, k: rows }, dLogits, cut(x), addTo(weight.gradient()));
    matmul({ layout: "nn", m: rows, n, k: ids }, dLogits, weight.value(), dXs[index]);
    if (bias) sumRows(dLogits, addTo(bias.gradient()));
  }
}

/** Under FSDP a weight's value must be asked for in the forward pass, so this keeps the first answer for the backward. */
function withValuesHeld({ x, blocks }: LogitTerm): LogitTerm {
  const held = (weight: Weight): Weight => {
    let value: Tensor | undefined;
    return { ...weight, value: () => (value ??= weight.value()) };
  };
  return {
    x,
    blocks: blocks.map(({ firstId, weight, bias }) => ({ firstId, weight: held(weight), bias: bias && held(bias) })),
  };
}

function checkTerms(terms: readonly LogitTerm[], rows?: number): void {
  const check = new Operands("The output projection");
  for (const { x, blocks } of terms) check.floats("its input", x, { rows, width: widthOf(blocks[0].weight) });
}

/**
 * The rows in a chunk, for the fewest chunks of at most `most` rows. They are nearly equal, so the last is not tiny.
 */
function evenChunkRows(tokens: number, most: number): number {
  const chunks = ceilDiv(tokens, ALIGNED_ROWS * Math.max(1, Math.floor(most / ALIGNED_ROWS)));
  return roundUp(ceilDiv(tokens, chunks), ALIGNED_ROWS);
}

function* chunksOf(rows: number, size: number): Generator<{ count: number; cut: (tensor: Tensor) => Tensor }> {
  for (let start = 0; start < rows; start += size) {
    const count = Math.min(size, rows - start);
    yield { count, cut: (tensor) => slice(tensor, start, count) };
  }
}
