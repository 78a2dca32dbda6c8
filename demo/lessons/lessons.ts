import type { Settings } from "../experiment/control.ts";
import { PIPELINE_PRESET, type View } from "../experiment/experiments.ts";

/** The part of a chapter of the course that goes on in another view, where the reader can change the settings. */
export interface Lesson {
  id: string;
  chapter: string;
  topic: string;
  question: string;
  view: View;
  /** By each button's label, to be run in turn. Whatever they leave out is as the view starts. */
  setups: Record<string, Settings>;
  lookFor: string;
}

const ONE_RANK = {
  recipe: "mini-llama",
  "parallel.tp": "1",
  "parallel.pp": "1",
  microBatches: "1",
  "data.globalBatch": "8",
  "trainer.steps": "2",
};
const REPLICAS = { ...ONE_RANK, "parallel.dp": "4" };
const SPLIT = { ...ONE_RANK, "parallel.tp": "2" };
const LONG = { ...ONE_RANK, "model.layers": "2", "data.seqLength": "512", "data.globalBatch": "2" };
const MANY_EXPERTS = { "model.experts": "8", "optim.lr": "0.02", "data.globalBatch": "8", "trainer.steps": "80" };
const GUIDED = { "trainer.steps": "300", prompt: "blue square" };

export const LESSONS: readonly Lesson[] = [
  {
    id: "bubble",
    chapter: "pipelines",
    topic: "The pipeline bubble",
    question: "Four stages share a model. How much of the time do they sit idle?",
    view: "shard",
    setups: { "2 micro-batches": { ...PIPELINE_PRESET, microBatches: "2" }, "8 micro-batches": PIPELINE_PRESET },
    lookFor:
      "The empty wedges in the replayed timeline, while the pipeline fills and drains. With equal stages the bubble is (stages − 1) / micro-batches of the working time: 150% with two, and 38% with eight. Expect a little more, as the last stage also works out the loss.",
  },
  {
    id: "1f1b",
    chapter: "pipelines",
    topic: "1F1B's memory",
    question: "1F1B has the same bubble as GPipe. Why does everyone use it?",
    view: "shard",
    setups: { GPipe: { ...PIPELINE_PRESET, "parallel.schedule": "gpipe" }, "1F1B": PIPELINE_PRESET },
    lookFor:
      "The saved activations in the memory bars. Under GPipe every stage holds all eight micro-batches. Under 1F1B they form a staircase: four on the first stage, and one on the last.",
  },
  {
    id: "zero-bubble",
    chapter: "zero-bubble",
    topic: "Zero-bubble schedules",
    question: "A stage waits for the next one's backward pass. Does it need all of that pass?",
    view: "shard",
    setups: {
      "1F1B": PIPELINE_PRESET,
      "Zero-bubble": { ...PIPELINE_PRESET, "parallel.schedule": "zero-bubble" },
      DualPipeV: { ...PIPELINE_PRESET, "parallel.schedule": "dualpipe-v" },
    },
    lookFor:
      "The weight gradients in the replayed timeline. A stage needs only the gradient of the next one's input, so the weights' gradients are put off, and fill time that was idle. With equal stages the bubble falls from 38% to 13%. DualPipeV gives each stage two chunks, in a V, and halves that again for about twice the bytes sent.",
  },
  {
    id: "tensor",
    chapter: "tensor-parallelism",
    topic: "What tensor parallelism sends",
    question: "Two ranks can split each layer, or split the layers between them. Which talks more?",
    view: "shard",
    setups: {
      "Split each layer": SPLIT,
      "Split the layers": { ...ONE_RANK, "parallel.pp": "2" },
    },
    lookFor:
      "The table of what a rank sends. Tensor parallelism all-reduces the activations four times in every layer and once at each end, and a pipeline sends them once: 18 times the bytes here. That is why tp stays inside one machine.",
  },
  {
    id: "optimizer",
    chapter: "zero",
    topic: "DDP and the ZeRO stages",
    question: "Under DDP, four replicas keep four copies of AdamW's state. What does it cost to keep one?",
    view: "shard",
    setups: {
      DDP: REPLICAS,
      "ZeRO-1": { ...REPLICAS, "parallel.shard": "optimizer" },
      "ZeRO-2": { ...REPLICAS, "parallel.shard": "gradients" },
      FSDP: { ...REPLICAS, "parallel.shard": "full" },
    },
    lookFor:
      "The table of layouts. ZeRO-1 shards the optimizer's state, which falls to a quarter for the same bytes sent, since DDP's all-reduce was a reduce-scatter and an all-gather all along. ZeRO-2 shards the gradients too, and must reduce them after every micro-batch. FSDP (ZeRO-3) also shards the weights, and sends about half as much again.",
  },
  {
    id: "overlap",
    chapter: "data-parallelism",
    topic: "Overlap",
    question: "Replicas must add up their gradients. Must they stop computing while they do?",
    view: "shard",
    setups: { "No overlap": REPLICAS, Overlap: { ...REPLICAS, "parallel.overlap": "true" } },
    lookFor:
      "The communication lanes under “On a slow link”. Without overlap, the all-reduce begins when the backward pass has ended, and all of it is exposed. With overlap, a layer's gradients travel while the layers before it are worked on, so mostly what is left when the pass ends is exposed. The bytes and the loss stay the same.",
  },
  {
    id: "collapse",
    chapter: "experts",
    topic: "Expert collapse",
    question: "What happens to the experts if nothing asks the router to be fair?",
    view: "train",
    setups: {
      "No balance loss": { ...MANY_EXPERTS, "model.auxLoss": "0" },
      "With it": { ...MANY_EXPERTS, "model.auxLoss": "0.1" },
    },
    lookFor:
      "The bands under Experts. Without the balance loss a few experts take nearly everything in the later layers, because an expert that is picked gets better and is picked again. With it, all eight stay in work.",
  },
  {
    id: "flash",
    chapter: "flash-attention",
    topic: "Flash attention's memory",
    question: "Attention compares every token with every other. Must it store them all?",
    view: "shard",
    setups: { "Store every score": { ...LONG, "model.attention": "unfused" }, Flash: LONG },
    lookFor:
      "The saved activations. Stored scores grow with the square of the length, and at 512 tokens they outweigh all the rest. Flash attention works them out again in the backward pass. Try 256 tokens too.",
  },
  {
    id: "precision",
    chapter: "precision",
    topic: "Precision",
    question: "A number can be kept in 32 bits, 16 or 8. What do fewer save, and what do they cost?",
    view: "shard",
    setups: {
      f32: SPLIT,
      bf16: { ...SPLIT, "trainer.precision": "bf16" },
      fp8: { ...SPLIT, "trainer.precision": "fp8" },
    },
    lookFor:
      "The table of layouts. bf16 halves the weights, the activations and the bytes sent, though the optimizer grows by an f32 copy of the weights. fp8 takes about an eighth more off the activations, as only linear layers' operands use it. All three start from the same weights, so the first losses differ by rounding alone: in the fifth decimal or so for bf16, and the third for fp8. WebGPU's arithmetic stays f32, so neither multiplies any faster.",
  },
  {
    id: "ladder",
    chapter: "matmul",
    topic: "Matmul variants",
    question: "Every variant does the same multiplications. Why are some many times as fast?",
    view: "kernels",
    setups: { "Matmul variants": { ladder: "matmul" } },
    lookFor:
      "Press Time the variants. Speed follows how many sums each loaded number serves, since loads cost more than arithmetic. Workgroup memory is made for GPUs; on a software adapter, large register tiles win.",
  },
  {
    id: "guidance",
    chapter: "diffusion",
    topic: "Guidance",
    question: "How hard should a diffusion model be pushed towards its prompt?",
    view: "diffuse",
    setups: {
      "No prompt": { ...GUIDED, guidance: "-1" },
      "No guidance": { ...GUIDED, guidance: "0" },
      Some: { ...GUIDED, guidance: "1.5" },
      "Too much": { ...GUIDED, guidance: "10" },
    },
    lookFor:
      "Train once, and then press Draw at each setting; the noise stays the same. With no prompt the colours are mixed. The prompt makes them blue, guidance makes them larger and more alike, and too much of it burns them out.",
  },
];
