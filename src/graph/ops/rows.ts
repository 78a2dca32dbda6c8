/** Ops that move rows about, and change no number. */
import { placeRowsKernel } from "../../kernels/copy/kernel.ts";
import { embeddingKernel } from "../../kernels/embedding/kernel.ts";
import { addGradient, onBackward, zeros } from "../autodiff.ts";
import { rowsOf, type Shape, type Tensor, view, widthOf } from "../tensor.ts";
import { emptyLike, launch } from "../trace.ts";

/** y[r] = table[ids[r]], or zeros for an id outside it. If the table needs a gradient, no row may be taken twice. */
export function lookUp(ids: Tensor, table: Tensor): Tensor {
  const [tokens, rows, width] = [widthOf(ids), rowsOf(table), widthOf(table)];
  const y = emptyLike("rows of a table", table, [tokens, width]);
  launch(embeddingKernel({ tokens, width, firstId: 0, ids: rows }), { ids, table, y });
  onBackward([y], ([dY]) =>
    addGradient(table, () => {
      const dTable = zeros(table.shape, table.dtype);
      launch(placeRowsKernel(tokens, rows, width), { x: dY, places: ids, y: dTable });
      return dTable;
    }),
  );
  return y;
}

/** The same memory in rows of another width. Both widths must be multiples of 4. */
export function reshape(x: Tensor, shape: Shape): Tensor {
  const y = view(x, shape);
  onBackward([y], ([dY]) => addGradient(x, () => view(dY, x.shape)));
  return y;
}
