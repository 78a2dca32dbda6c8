/**
 * A scope gives model code its weights, and names them. PyTorch names a parameter by the path of attributes that leads
 * to it through nested `nn.Module`s. Here a model is plain functions, so they pass that path along as a scope:
 *
 *   const mlp = scope.at("model").at("layers").at(0).at("mlp");
 *   const up = mlp.linear({ from: 64, to: { up_proj: 256 }, std: 0.02 });
 *
 * This declares "model.layers.0.mlp.up_proj.weight", of shape [256, 64], and `up(x)` then traces the projection. The
 * names are Hugging Face's, so its checkpoints load by name. The work itself is done by primitives.ts.
 */
import { asObjective, checkReport, likewise } from "./objective.ts";
import { Operands } from "./operands.ts";
import type { AttentionInputs } from "./ops/attention.ts";
import { addBias } from "./ops/linear.ts";
import type { Experts, Routing } from "./ops/moe.ts";
import type { Head, Mixture, Primitives } from "./primitives.ts";
import { type Shape, type Tensor, view, type Weight } from "./tensor.ts";
import type { WeightSpec } from "./weights.ts";

/** Several projections of one input: each one's name and output width, and what they have in common. */
export interface Projections {
  from: number;
  to: Record<string, number>;
  /** The standard deviation of the initial weights, for all the projections or for each by its name. */
  std: number | Record<string, number>;
  /** Whether each projection has a bias. Experts never have one. */
  bias?: boolean;
}

/** A place in a model's tree of names. Model code gets all its weights from one, already named. */
export class Scope {
  constructor(
    private readonly primitives: Primitives,
    readonly path = "",
  ) {}

  /** The scope of a submodule. */
  at(name: string | number): Scope {
    return new Scope(this.primitives, this.path ? `${this.path}.${name}` : `${name}`);
  }

  /** A weight of shape [width] whose elements all start as `constant`, such as a norm's gain. */
  vector(name: string, width: number, constant: number): Weight {
    return this.primitives.weight([this.constants(name, width, constant)]);
  }

  /** Like `nn.Linear`, for several projections at once: [tokens, from] → [tokens, all of `to`, side by side]. */
  linear(projections: Projections): (x: Tensor) => Tensor {
    const stack = this.stack(projections);
    return projections.bias ? this.withBiases(stack) : this.primitives.linear(stack);
  }

  /** One projection with a bias, under this scope's own name. */
  biasedLinear(from: number, to: number, std: number): (x: Tensor) => Tensor {
    return this.withBiases([this.matrix(to, from, std)]);
  }

  unbiasedLinear(from: number, to: number, std: number): (x: Tensor) => Tensor {
    return this.primitives.linear([this.matrix(to, from, std)]);
  }

  /** A weight of any shape, under this scope's own name. */
  parameter(shape: Shape, init: WeightSpec["init"]): Weight {
    const weight = this.primitives.weight([{ ...named(this.path), shape, init }]);
    if (shape.length <= 2) return weight;
    // Its bucket holds it as a matrix, which has the same layout.
    return { ...weight, shape, value: () => view(weight.value(), shape) };
  }

  /** A router's bias for each expert, which moves by `rate` at each step. See optim/balance.ts. @internal */
  routerBias(name: string, experts: number, rate: number): Weight {
    return this.primitives.weight([{ ...this.constants(name, experts, 0), balanceRate: rate }]);
  }

  /** Dropout on a tensor whose first dimension is the batch, or all its tokens. It does nothing at a rate of 0, or outside training. */
  dropout(rate: number): (x: Tensor) => Tensor {
    return rate > 0 ? this.primitives.dropout(this.at("weight").path, rate) : (x) => x;
  }

  /**
   * A convolution whose stride equals its size, which is the same as a projection of each flattened patch. Tensor
   * parallelism must not cut it.
   */
  patchConvolution(from: number, to: number, std: number): (patches: Tensor) => Tensor {
    return this.primitives.linear([{ ...this.matrix(to, from, std), isConvolution: true }]);
  }

  /** A `linear` for each of the experts `ids`, over rows that are sorted by expert. */
  expertLinear(ids: readonly number[], projections: Projections): Experts {
    const shared = this.stack(projections);
    const stackOf = (id: number): WeightSpec[] =>
      this.at(id)
        .stack(projections)
        .map((spec, index) => ({ ...spec, expert: { sharedName: shared[index].name } }));
    return this.primitives.expertLinear(ids.map(stackOf));
  }

  mixture(count: number, build: (ids: readonly number[]) => Experts): Mixture {
    return this.primitives.mixture(count, build);
  }

  balanceLoss(routing: Routing, loads: Tensor, weight: number): Tensor {
    return asObjective(this.primitives.balanceLoss(routing, loads, weight));
  }

  /** Like `nn.Embedding`: token ids [tokens] → [tokens, width]. */
  embedding(vocab: number, width: number, std: number, paddingId?: number): (ids: Tensor) => Tensor {
    return this.primitives.embedding({ ...this.matrix(vocab, width, std), isEmbedding: true, paddingId });
  }

  /** The output projection. Its bias, if it has one, belongs to the module `biasOwner`. */
  head(vocab: number, width: number, std: number, biasOwner?: Scope): Head {
    const head = this.primitives.head(this.matrix(vocab, width, std), { bias: biasOwner?.constants("bias", vocab, 0) });
    return {
      ...head,
      loss: (x, targets, share) =>
        targets.weight ? asObjective(head.loss(x, targets, share)) : head.loss(x, targets, share),
    };
  }

  attention(): (inputs: AttentionInputs) => Tensor {
    return this.primitives.attention(this.path);
  }

  /** Marks a tensor that is whole on every rank, and that a block cut by tensor parallelism reads. @internal */
  enterBlock(x: Tensor): Tensor {
    return this.primitives.enterBlock(x);
  }

  wholeBatch(rows: Tensor): Tensor {
    return likewise(rows, this.primitives.wholeBatch(rows));
  }

  wholeSequences(rows: Tensor, sequences: number): Tensor {
    return this.primitives.wholeSequences(rows, sequences);
  }

  /**
   * Adds the rows of `values` to the step's total of that name. This trains nothing: see objective.ts. A total other
   * than "loss" reaches the metrics only if the family's `metrics` reads it.
   */
  report(name: string, values: Tensor): void {
    new Operands("scope.report").floats("its values", values);
    checkReport(name, values);
    this.primitives.report(name, values);
  }

  private withBiases(stack: readonly WeightSpec[]): (x: Tensor) => Tensor {
    const project = this.primitives.linear(stack);
    const bias = this.primitives.weight(
      stack.map(({ name, layer, shape: [rows] }) => ({
        layer,
        name: name.replace(/weight$/, "bias"),
        shape: [rows],
        init: { constant: 0 },
      })),
    );
    return (x) => addBias(project(x), bias);
  }

  private stack({ from, to, std }: Projections): WeightSpec[] {
    const named = '"to" to name each projection, as in { up_proj: 256 }';
    new Operands("scope.linear").require(Object.keys(to ?? {}).length > 0, named, to);
    return Object.entries(to).map(([name, width]) =>
      this.at(name).matrix(width, from, typeof std === "number" ? std : std?.[name]),
    );
  }

  private constants(name: string, width: number, constant: number): WeightSpec {
    const check = new Operands(`The weight ${this.at(name).path}`);
    check.count("its width", width);
    check.number("its first value", constant);
    return { ...named(this.at(name).path), shape: [width], init: { constant } };
  }

  private matrix(rows: number, columns: number, std: number): WeightSpec {
    const check = new Operands(`The weight ${this.at("weight").path}`);
    check.count("the width that it maps from", columns);
    check.count("the width that it maps to", rows);
    check.number("its std", std);
    return { ...named(this.at("weight").path), shape: [rows, columns], init: { std } };
  }
}

/** Hugging Face numbers a model's layers in their names, so a weight's layer is its path up to the first number. */
function named(name: string): Pick<WeightSpec, "name" | "layer"> {
  const modules = name.split(".").slice(0, -1);
  const numbered = modules.findIndex((module, depth) => depth > 0 && /^\d+$/.test(module));
  return { name, layer: numbered < 0 ? undefined : modules.slice(0, numbered + 1).join(".") };
}
