/** Writes a small ONNX graph of f32 tensors. The numbers are those of the fields in onnx.proto. */
import protobuf from "protobufjs/minimal.js";

export interface OnnxNode {
  op: string;
  inputs: string[];
  output: string;
  attributes?: Record<string, number>;
}

type Shapes = Record<string, readonly number[]>;
type Field = readonly [number: number, value: number | string | Uint8Array];

const [IR_VERSION, OPSET, FLOAT_TENSOR, INT_ATTRIBUTE] = [8, 17, 1, 2];
const [VARINT, LENGTH_DELIMITED] = [0, 2];

export function onnxModel(nodes: readonly OnnxNode[], inputs: Shapes, outputs: Shapes): Uint8Array {
  const graph = message(
    ...repeated(1, nodes.map(node)),
    [2, "graph"],
    ...repeated(11, Object.entries(inputs).map(valueInfo)),
    ...repeated(12, Object.entries(outputs).map(valueInfo)),
  );
  return message([1, IR_VERSION], [7, graph], [8, message([2, OPSET])]);
}

function node({ op, inputs, output, attributes = {} }: OnnxNode): Uint8Array {
  const encoded = Object.entries(attributes).map(([name, value]) =>
    message([1, name], [3, value], [20, INT_ATTRIBUTE]),
  );
  return message(...repeated(1, inputs), [2, output], [4, op], ...repeated(5, encoded));
}

function valueInfo([name, shape]: [string, readonly number[]]): Uint8Array {
  const dimensions = shape.map((extent) => message([1, extent]));
  const tensorType = message([1, FLOAT_TENSOR], [2, message(...repeated(1, dimensions))]);
  return message([1, name], [2, message([1, tensorType])]);
}

function repeated(number: number, values: readonly Field[1][]): Field[] {
  return values.map((value) => [number, value]);
}

function message(...fields: Field[]): Uint8Array {
  const writer = protobuf.Writer.create();
  for (const [number, value] of fields) {
    writer.uint32((number << 3) | (typeof value === "number" ? VARINT : LENGTH_DELIMITED));
    if (typeof value === "number") writer.uint32(value);
    else if (typeof value === "string") writer.string(value);
    else writer.bytes(value);
  }
  return Uint8Array.from(writer.finish());
}
