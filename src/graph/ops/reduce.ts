import { columnSumKernel, partsOf, type Term, VALUES } from "../../kernels/reduce/kernel.ts";
import { rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { type Destination, empty, launch } from "../trace.ts";

/** Sums a term down the columns of operands shaped `[rows, width]`, in as many passes as it takes. */
export function sumTerms<Name extends string>(
  term: Term<Name>,
  operands: Record<Name, Tensor | undefined>,
  [rows, width]: readonly number[],
  into: Destination,
): void {
  const parts = partsOf(rows) > 1 ? empty("partial sums", [partsOf(rows), width]) : undefined;
  launch(columnSumKernel(term, rows, width), { ...operands, sums: parts ?? into });
  if (parts) sumRows(parts, into);
}

/** [rows, width] → [width] */
export function sumRows(x: Tensor, into: Destination): void {
  sumTerms(VALUES, { x }, [rowsOf(x), widthOf(x)], into);
}
