/** What diffusion trains on. An image is a clip of one frame, and a latent is a clip with channels of its own. */

export interface ClipShape {
  frames: number;
  height: number;
  width: number;
}

export interface Clip extends ClipShape {
  channels: number;
  /** [frames, height, width, channels]. Pixels run from −1 to 1. */
  values: Float32Array;
}

/** A sample that has been checked, and whose values need not be in memory. */
export interface ClipEntry {
  /** Its height and width are multiples of the patch. */
  shape: ClipShape;
  caption: string;
  fps?: number;
  embeddingRows?: number;
  /** `embedding` is [rows, embeddingWidth], and is there exactly if the options have that width. */
  load(): Promise<{ clip: Clip; embedding?: Float32Array }>;
}

export interface ClipCollection {
  entries: ClipEntry[];
  /** Of the contents, not of the path. */
  fingerprint: string;
  /** Each names and counts the samples that were left out for one reason. */
  warnings: string[];
}

export interface ClipOptions {
  path: string;
  channels: number;
  patch: number;
  /** The side that images are scaled to, a multiple of the patch. Latents are never scaled. */
  imageSize: number;
  /** Whether images keep their proportions, with `imageSize` as their longer side, or are cropped square. */
  keepsProportions: boolean;
  /** The length of generated clips. */
  frames: number;
  /** For samples that have no caption of their own. */
  caption?: string;
  /** The captions of an IDX file's labels 0, 1, … */
  classes?: readonly string[];
  /** Samples with a lower "aesthetic_score" are left out. */
  minScore?: number;
  /** Set if the model takes precomputed text embeddings instead of captions. */
  embeddingWidth?: number;
}
