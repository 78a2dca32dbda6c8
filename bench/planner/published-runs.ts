// Published training runs, as recipes. docs/planner-accuracy.md names their sources, and says what had to be assumed.
import { type Overlap, type Plan, type PlanOptions, plan, recipes } from "../../src/index.ts";
import { count } from "../../src/util/format.ts";

export interface PublishedRun {
  name: string;
  /**
   * fitted     The time model's free figures are fitted to it.
   * held out   It is not in the fit, but its error was seen while the model was being designed.
   * listed     The same, and its model or its hardware can be described only roughly.
   * blind      It was first planned once the model was fixed. If the model changes after that, it is only held out.
   */
  role: "fitted" | "held out" | "listed" | "blind";
  recipe: keyof typeof recipes;
  /** Changes to the recipe's full size. */
  changes?: string;
  /** Further changes for its memory alone, where the run saved memory in a way whose traffic Shardlab cannot express. */
  forMemory?: string;
  hardware?: Exclude<PlanOptions["hardware"], string>;
  overlap?: Overlap[];
  /** On each GPU: tokens a second, or else the model's TFLOP/s. */
  speed: { tokens: number } | { tflops: number };
}

/** NVIDIA's dense benchmarks also hide tensor parallelism's traffic, with `tp_comm_overlap`. */
const TENSOR: Overlap[] = ["gradients", "parameters", "pipeline", "tensor", "context"];
/** Some of its sparse ones hide the experts' behind another micro-batch, with `moe_a2a_overlap`. */
const EXPERTS: Overlap[] = ["gradients", "parameters", "pipeline", "experts"];
const B200 = { from: "b200" };
const META = {
  recipe: "llama3-405b",
  forMemory: "shard=gradients",
  overlap: ["gradients", "parameters", "pipeline"],
} satisfies Partial<PublishedRun>;
const META_LAYOUT = "trainer.precision=bf16 tp=8 pp=16 virtualStages=7";
const DEEPSEEK_PP16 = "tp=1 sp=false pp=16 virtualStages=1 dp=16 ep=8";

/** Llama 2 7B is Llama 3 8B with three other sizes. `length` is in units of 1,024 tokens. */
function llama2(length: number, globalBatch: number, layout: string, tokens: number): PublishedRun {
  const model = "model.ffn=11008 model.kvHeads=32 model.vocab=32000 shard=optimizer";
  const changes = `${model} data.seqLength=${1024 * length} data.globalBatch=${globalBatch} ${layout}`;
  const name = `Llama 2 7B, ${count(length)}k`;
  return { name, role: "blind", recipe: "llama3-8b", changes, overlap: TENSOR, speed: { tokens } };
}

// biome-ignore format: One run to a line.
export const RUNS: PublishedRun[] = [
  { name: "Llama 3 8B, FSDP", role: "fitted", recipe: "llama3-8b", speed: { tokens: 14_451 } },
  { name: "Llama 3 8B, cp=2", role: "held out", recipe: "llama3-8b", changes: "cp=2 dp=4 shard=optimizer", speed: { tokens: 12_273 } },
  { name: "Llama 3 8B", role: "fitted", recipe: "llama3-8b", changes: "shard=optimizer data.microBatch=2", hardware: B200, speed: { tokens: 30_624 } },
  { name: "Llama 3 70B", role: "held out", recipe: "llama3-70b", overlap: TENSOR, speed: { tokens: 1664 } },
  { name: "Llama 3 70B, cp=2", role: "fitted", recipe: "llama3-70b", changes: "pp=4 cp=2 data.globalBatch=128", overlap: TENSOR, speed: { tokens: 1524 } },
  { name: "Llama 2 70B, LoRA", role: "held out", recipe: "llama2-70b-lora", changes: "tp=2 pp=4 dp=1 data.seqLength=4096 data.globalBatch=32 trainer.fp8Attention=false", speed: { tokens: 2621 } },
  { name: "Llama 3.1 405B", role: "fitted", recipe: "llama3-405b", overlap: TENSOR, speed: { tokens: 328 } },
  { name: "Llama 3.1 405B", role: "held out", recipe: "llama3-405b", changes: "tp=4 dp=2 data.globalBatch=64", hardware: B200, overlap: TENSOR, speed: { tokens: 661 } },
  { name: "Meta's 405B", role: "fitted", ...META, changes: `${META_LAYOUT} cp=1 dp=64 data.globalBatch=2048`, speed: { tflops: 430 } },
  { name: "Meta's 405B", role: "held out", ...META, changes: `${META_LAYOUT} cp=1 dp=128 data.globalBatch=2048`, speed: { tflops: 400 } },
  { name: "Meta's 405B, 128k", role: "held out", ...META, changes: `${META_LAYOUT} cp=16 dp=8 data.globalBatch=128 data.seqLength=131072`, speed: { tflops: 380 } },
  { name: "DiT 7B, 74k", role: "fitted", recipe: "dit-7b-256p", changes: "cp=4 dp=32 data.seqLength=73728", speed: { tokens: 3409 } },
  { name: "DiT 7B, 8k", role: "held out", recipe: "dit-7b-256p", speed: { tokens: 10_052 } },
  { name: "Mixtral 8x7B", role: "held out", recipe: "mixtral-8x7b", changes: "data.globalBatch=256", speed: { tflops: 468 } },
  { name: "Qwen3-30B-A3B", role: "fitted", recipe: "qwen3-30b-a3b", speed: { tokens: 8960 } },
  { name: "Qwen3-30B-A3B, pp=2", role: "held out", recipe: "qwen3-30b-a3b", changes: "pp=2 virtualStages=12 dp=8 ep=8", overlap: EXPERTS, speed: { tokens: 9058 } },
  { name: "Qwen3-30B-A3B", role: "fitted", recipe: "qwen3-30b-a3b", changes: "dp=8 ep=8 data.globalBatch=512 data.microBatch=4", hardware: B200, speed: { tokens: 27_136 } },
  { name: "Qwen3-235B-A22B", role: "held out", recipe: "qwen3-235b-a22b", overlap: EXPERTS, speed: { tokens: 1712 } },
  { name: "Qwen3-235B-A22B", role: "fitted", recipe: "qwen3-235b-a22b", changes: "tp=1 sp=false virtualStages=1 dp=32 ep=8", hardware: B200, speed: { tokens: 3776 } },
  { name: "DeepSeek-V3", role: "fitted", recipe: "deepseek-v3", overlap: EXPERTS, speed: { tokens: 1297 } },
  { name: "DeepSeek-V3", role: "held out", recipe: "deepseek-v3", changes: "tp=1 sp=false virtualStages=2 dp=32 data.globalBatch=4096", hardware: B200, overlap: EXPERTS, speed: { tokens: 3328 } },
  { name: "Llama 3.1 8B, torchtitan", role: "listed", recipe: "llama3-8b", changes: "trainer.precision=bf16 data.globalBatch=16 data.microBatch=2", hardware: { memoryGb: 96, memoryGbPerSecond: 2400 }, speed: { tokens: 6667 } },
  { name: "DiT 28B, 8k", role: "listed", recipe: "dit-llama-30b-stage3-pp", changes: "cp=1 dp=16 data.seqLength=8192", speed: { tokens: 2510 } },
  { name: "DiT 28B, 64k", role: "listed", recipe: "dit-llama-30b-stage3-pp", changes: "tp=1 pp=1 cp=1 dp=256 shard=full trainer.recompute=true data.seqLength=65536", speed: { tokens: 1386 } },
  { name: "Llama 3 70B, fine-tuning", role: "blind", recipe: "llama3-70b", changes: "pp=4 dp=2 data.seqLength=4096 data.globalBatch=32", overlap: TENSOR, speed: { tokens: 1638 } },
  { name: "Llama 3 70B, LoRA", role: "blind", recipe: "llama3-70b", changes: "tp=2 pp=4 dp=1 virtualStages=20 data.seqLength=4096 data.globalBatch=32 lora.rank=32", speed: { tokens: 2643 } },
  { name: "Llama 3 70B, batch 128", role: "blind", recipe: "llama3-70b", changes: "data.globalBatch=128", overlap: TENSOR, speed: { tokens: 1602 } },
  { name: "Llama 3.1 405B, batch 512", role: "blind", recipe: "llama3-405b", changes: "data.globalBatch=512", overlap: TENSOR, speed: { tokens: 292 } },
  llama2(4, 128, "dp=8", 16_934),
  llama2(16, 256, "tp=2 sp=true dp=8", 10_082),
  llama2(32, 128, "tp=2 sp=true cp=2 dp=8", 6687),
  llama2(64, 64, "tp=4 sp=true cp=2 dp=8", 4021),
  llama2(128, 32, "tp=4 sp=true cp=4 dp=8", 2260),
  llama2(256, 16, "tp=4 sp=true cp=8 dp=8", 1214),
  llama2(512, 8, "tp=8 sp=true cp=16 dp=4", 635),
  llama2(1024, 4, "tp=8 sp=true cp=32 dp=4", 318),
  { name: "Qwen3-30B-A3B, micro-batch 1", role: "blind", recipe: "qwen3-30b-a3b", changes: "dp=8 ep=8 data.globalBatch=512", hardware: B200, speed: { tokens: 9691 } },
  { name: "Qwen3-30B-A3B, 24 virtual stages", role: "blind", recipe: "qwen3-30b-a3b", changes: "pp=2 virtualStages=24 dp=8 ep=8 data.globalBatch=512 data.microBatch=2", speed: { tokens: 5275 } },
  { name: "Qwen3-235B-A22B, batch 1,024", role: "blind", recipe: "qwen3-235b-a22b", changes: "tp=1 sp=false virtualStages=2 dp=8 ep=8 data.globalBatch=1024", hardware: B200, speed: { tokens: 3269 } },
  { name: "Qwen3-235B-A22B, batch 2,048", role: "blind", recipe: "qwen3-235b-a22b", changes: "data.globalBatch=2048", overlap: EXPERTS, speed: { tokens: 1575 } },
  { name: "DeepSeek-V3, pp=16", role: "blind", recipe: "deepseek-v3", changes: `${DEEPSEEK_PP16} data.globalBatch=4096`, hardware: B200, speed: { tokens: 2815 } },
  { name: "DeepSeek-V3, pp=16, batch 2,048", role: "blind", recipe: "deepseek-v3", changes: `${DEEPSEEK_PP16} data.globalBatch=2048`, hardware: B200, speed: { tokens: 2139 } },
];

/** `figures` replace some of the hardware's. A word with no section is a field of `parallel`. */
export function planOf(run: PublishedRun, figures = {}, more = ""): Promise<Plan> {
  const words = `${run.changes ?? ""} ${more}`.split(" ").filter(Boolean);
  const overrides = Object.fromEntries(
    words.map((word) => (/^\w+\./.test(word) ? word : `parallel.${word}`).split("=")),
  );
  const { full } = recipes[run.recipe] as { full?: Parameters<typeof plan>[0] };
  return plan(full ?? {}, { overrides, overlap: run.overlap, hardware: { from: "h100", ...run.hardware, ...figures } });
}

/** The published speed and the predicted one, in the run's own unit. */
export function speedsOf({ speed }: PublishedRun, planned: Plan): [published: number, predicted: number] {
  const { tokensPerSecond, modelFlopsPerStep, stepMs, workers } = planned;
  return "tokens" in speed
    ? [speed.tokens, tokensPerSecond / workers]
    : [speed.tflops, modelFlopsPerStep / stepMs / workers / 1e9];
}

export interface Comparison {
  run: PublishedRun;
  planned: Plan;
  /** The predicted speed over the published one. */
  ratio: number;
  /** The plan that says whether it fits. */
  memory: Plan;
}

export async function compare(run: PublishedRun): Promise<Comparison> {
  const planned = await planOf(run);
  const [published, predicted] = speedsOf(run, planned);
  return {
    run,
    planned,
    ratio: predicted / published,
    memory: run.forMemory ? await planOf(run, {}, run.forMemory) : planned,
  };
}

/** The least and the most of some ratios, without the share `trimmed` of them at each end. */
export function spanOf(ratios: readonly number[], trimmed = 0): [number, number] {
  const [sorted, skipped] = [ratios.toSorted((a, b) => a - b), Math.floor(trimmed * ratios.length)];
  return [sorted[skipped], sorted[sorted.length - 1 - skipped]];
}
