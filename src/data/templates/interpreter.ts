// Runs a parsed template as Python's Jinja would. @huggingface/jinja parses it and evaluates most expressions, but with
// JavaScript's idea of text, equality and printing, and one character of difference gives other tokens. So this
// subclass takes over the statements, and the expressions in which the two languages differ.
import { Environment, Interpreter } from "@huggingface/jinja";
import { type Arguments, attributeOf, FILTERS, STRING_METHODS, TESTS } from "./builtins.ts";
import type { Call, Loop, Node } from "./syntax.ts";
import { contains, dictOf, entriesOf, equals, itemsOf, listOf, str, type Value, wrap } from "./values.ts";

type Interruption = "Break" | "Continue" | undefined;

/** One that returns undefined leaves its operands to the library. */
const OPERATORS = new Map<string, (left: Value, right: Value) => unknown>(
  Object.entries({
    "==": equals,
    "!=": (left: Value, right: Value) => !equals(left, right),
    in: (item: Value, container: Value) => contains(container, item),
    "not in": (item: Value, container: Value) => !contains(container, item),
    "~": (left: Value, right: Value) => str(left) + str(right),
    "*": ({ value: text }: Value, { value: times }: Value) =>
      typeof text === "string" ? text.repeat(Math.max(0, Number(times))) : undefined,
    "+"(left: Value, right: Value): undefined {
      if ((typeof left.value === "string") === (typeof right.value === "string")) return;
      throw new TypeError(`${left.type} and ${right.type} cannot be added`);
    },
  }),
);

/** Stands for an operand that has been evaluated, so that the library does not evaluate it again. */
const known = (value: Value): Node => ({ type: "Known", value });

export class PythonInterpreter extends Interpreter {
  /** `markGeneration` is given the text of each `{% generation %}` block, and returns what to print for it. */
  constructor(
    globals: Environment,
    private readonly markGeneration: (text: string) => string,
  ) {
    super(globals);
  }

  override evaluate(statement: Parameters<Interpreter["evaluate"]>[0], scope: Environment): Value {
    const node = statement as Node | undefined;
    switch (node?.type) {
      case "Known":
        return node.value;
      case "Program": {
        const output: string[] = [];
        this.#print(node.body, scope, output);
        return wrap(output.join(""));
      }
      case "FilterStatement": {
        const text = this.evaluate(node.body[0], new Environment(scope));
        const isGeneration = node.filter.type === "Identifier" && node.filter.value === "generation";
        return isGeneration ? wrap(this.markGeneration(str(text))) : this.#filter(text, node.filter, scope);
      }
      case "FilterExpression":
        return this.#filter(this.evaluate(node.operand, scope), node.filter, scope);
      case "TestExpression":
        return wrap(this.#passes(this.evaluate(node.operand, scope), [wrap(node.test.value)]) !== node.negate);
      case "BinaryExpression": {
        const operate = OPERATORS.get(node.operator.value);
        if (!operate) break;
        const [left, right] = [this.evaluate(node.left, scope), this.evaluate(node.right, scope)];
        const result = operate(left, right);
        if (result !== undefined) return wrap(result);
        return super.evaluate({ ...node, left: known(left), right: known(right) } as Node, scope);
      }
      case "MemberExpression": {
        const object = this.evaluate(node.object, scope);
        const isCharacter =
          typeof object.value === "string" && node.computed && node.property.type !== "SliceExpression";
        return super.evaluate(
          { ...node, object: known(isCharacter ? listOf(itemsOf(object)) : object) } as Node,
          scope,
        );
      }
      case "CallExpression":
        return this.#call(node, scope);
    }
    return super.evaluate(node, scope);
  }

  /** What was printed before a `break` or a `continue` stays printed. */
  #print(statements: readonly Node[], scope: Environment, output: string[]): Interruption {
    for (const node of statements) {
      if (node.type === "Break" || node.type === "Continue") return node.type;
      if (node.type === "If") {
        const interruption = this.#print(this.#isTrue(node.test, scope) ? node.body : node.alternate, scope, output);
        if (interruption) return interruption;
      } else if (node.type === "For") this.#loop(node, scope, output);
      else if (node.type === "Set" || node.type === "Macro" || node.type === "Comment") this.evaluate(node, scope);
      else output.push(str(this.evaluate(node, scope)));
    }
  }

  /** Each pass has a scope of its own, so a variable that one pass sets is gone in the next. */
  #loop({ loopvar, iterable, body, defaultBlock }: Loop, outer: Environment, output: string[]): void {
    const scopeOf = (item: Value): Environment => {
      const scope = new Environment(outer);
      this.evaluate({ type: "Set", assignee: loopvar, value: known(item), body: [] } as Node, scope);
      return scope;
    };
    const items =
      iterable.type === "SelectExpression"
        ? itemsOf(this.evaluate(iterable.lhs, outer)).filter((item) => this.#isTrue(iterable.test, scopeOf(item)))
        : itemsOf(this.evaluate(iterable, outer));
    if (items.length === 0) this.#print(defaultBlock, new Environment(outer), output);

    const { length } = items;
    for (const [at, item] of items.entries()) {
      const scope = scopeOf(item);
      const counts = { index0: at, index: at + 1, revindex: length - at, revindex0: length - at - 1, length };
      const loop = entriesOf(wrap({ ...counts, first: at === 0, last: at === length - 1 }));
      if (at > 0) loop.push(["previtem", items[at - 1]]);
      if (at < length - 1) loop.push(["nextitem", items[at + 1]]);
      scope.setVariable("loop", dictOf(loop));
      if (this.#print(body, scope, output) === "Break") return;
    }
  }

  #call(call: Call, scope: Environment): Value {
    const { callee } = call;
    if (callee.type === "Identifier" && callee.value === "dict") {
      const { positional, named } = this.#arguments(call.args, scope);
      return dictOf([...positional.flatMap(entriesOf), ...named]);
    }
    if (callee.type !== "MemberExpression") return super.evaluate(call, scope);
    const object = this.evaluate(callee.object, scope);
    const name = callee.property.type === "Identifier" ? callee.property.value : "";
    const method = typeof object.value === "string" ? STRING_METHODS.get(name) : undefined;
    if (method) return method(object, this.#arguments(call.args, scope));
    // A dict's method comes before its key of the same name, as in `schema.items()` on the schema of an array.
    const ownMethod = object.builtins.get(name);
    const resolved = ownMethod ? known(ownMethod) : { ...callee, object: known(object) };
    return super.evaluate({ ...call, callee: resolved } as Node, scope);
  }

  #filter(subject: Value, filter: Node, scope: Environment): Value {
    const [callee, args] = filter.type === "CallExpression" ? [filter.callee, filter.args] : [filter, []];
    const name = callee.type === "Identifier" ? callee.value : "";
    const builtin = FILTERS.get(name);
    if (builtin) return builtin(subject, this.#arguments(args, scope));
    if (name === "is") return wrap(this.#passes(subject, this.#arguments(args, scope).positional));

    const [, choice, byAttribute] = /^(select|reject)(attr)?$/.exec(name) ?? [];
    if (!choice) return super.evaluate({ type: "FilterExpression", operand: known(subject), filter } as Node, scope);
    const test = this.#arguments(args, scope).positional;
    const path = byAttribute ? test.shift() : undefined;
    return listOf(
      itemsOf(subject).filter((item) => this.#passes(attributeOf(item, path), test) === (choice === "select")),
    );
  }

  /** With no test named, it is whether the value is true. */
  #passes(subject: Value, [name, other]: readonly Value[]): boolean {
    if (!name) return subject.__bool__().value;
    const test = TESTS.get(str(name)) ?? this.global.tests.get(str(name));
    if (!test) throw new TypeError(`there is no test named ${str(name)}`);
    return test(subject, other);
  }

  #isTrue(test: Node, scope: Environment): boolean {
    return this.evaluate(test, scope).__bool__().value;
  }

  #arguments(nodes: readonly Node[], scope: Environment): Arguments {
    const given: Arguments = { positional: [], named: new Map() };
    for (const node of nodes) {
      if (node.type === "KeywordArgumentExpression") given.named.set(node.key.value, this.evaluate(node.value, scope));
      else if (node.type !== "KeywordSpreadExpression") given.positional.push(this.evaluate(node, scope));
      else for (const [key, value] of entriesOf(this.evaluate(node.argument, scope))) given.named.set(key, value);
    }
    return given;
  }
}
