/** The sizes of `mini-llama`, under the letters that the course's formulas use. Its first chapter lists them. */

export const [L, h, f, V] = [4, 64, 128, 256];
export const [heads, kvHeads] = [4, 2];
export const [b, s] = [8, 64];

/** The width of all the key heads together, and of all the value heads. */
export const kvWidth = (h * kvHeads) / heads;

/** The numbers in one layer's matrices: attention's four projections, and the MLP's three. */
export const LAYER_MATRICES = 2 * h * h + 2 * h * kvWidth + 3 * h * f;

/** The parameters. Each layer also has two norms, and outside them are the embedding, a last norm and the head. */
export const N = L * (LAYER_MATRICES + 2 * h) + 2 * V * h + h;

/** The bytes of the weights, and of the activations between two layers, in f32. */
export const [W, A] = [4 * N, 4 * b * s * h];

/** The bytes that the forward pass saves for the backward pass, over all the layers. */
export const S = 4 * b * s * L * (7 * h + 3 * f);
