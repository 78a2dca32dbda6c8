import {
  type GeluForm,
  geluGradientKernel,
  geluKernel,
  swigluGradientKernel,
  swigluKernel,
} from "../../kernels/activation/kernel.ts";
import { addGradient, onBackward } from "../autodiff.ts";
import { quadsOf, rowsOf, type Tensor, widthOf } from "../tensor.ts";
import { emptyLike, launch } from "../trace.ts";

/** [rows, gate | up] → silu(gate) · up. Stacked projections are each padded to whole quads, so the halves are too. */
export function swiglu(gateUp: Tensor): Tensor {
  const [rows, width] = [rowsOf(gateUp), widthOf(gateUp) / 2];
  const y = emptyLike("SwiGLU", gateUp, [rows, width]);
  launch(swigluKernel(rows, width), { gate_up: gateUp, y });
  onBackward([y], ([dY]) =>
    addGradient(gateUp, () => {
      const dGateUp = emptyLike("SwiGLU's gradient", gateUp);
      launch(swigluGradientKernel(rows, width), { gate_up: gateUp, d_y: dY, d_gate_up: dGateUp });
      return dGateUp;
    }),
  );
  return y;
}

export function gelu(x: Tensor, form: GeluForm): Tensor {
  const y = emptyLike("GELU", x);
  launch(geluKernel(quadsOf(x), form), { x, y });
  onBackward([y], ([dY]) =>
    addGradient(x, () => {
      const dX = emptyLike("GELU's gradient", x);
      launch(geluGradientKernel(quadsOf(x), form), { x, d_y: dY, d_x: dX });
      return dX;
    }),
  );
  return y;
}

export function silu(x: Tensor): Tensor {
  return gelu(x, "logistic");
}
