import { type DropoutSpec, dropoutKernel } from "../../kernels/dropout/kernel.ts";
import { addGradient, onBackward } from "../autodiff.ts";
import { Operands } from "../operands.ts";
import { rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { emptyLike, launch } from "../trace.ts";

/** `rowKeys` is [rows]. At a rate of 0 it is not needed, and x is only scaled. */
export function dropout(x: Tensor, settings: Omit<DropoutSpec, "rows" | "width">, rowKeys?: Tensor): Tensor {
  const check = new Operands("Dropout");
  check.floats("its input", x);
  if (rowKeys) check.integers("its keys", rowKeys, rowsOf(x));
  const mask = (name: string, values: Tensor): Tensor => {
    const y = emptyLike(name, x);
    launch(dropoutKernel({ ...settings, rows: rowsOf(x), width: widthOf(x) }), { x: values, row_keys: rowKeys, y });
    return y;
  };
  const y = mask("dropout", x);
  onBackward([y], ([dY]) => addGradient(x, () => mask("dropout's gradient", dY)));
  return y;
}

export function scaled(x: Tensor, scale: number): Tensor {
  return dropout(x, { rate: 0, scale, key: 0, firstColumn: 0 });
}
