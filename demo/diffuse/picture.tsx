import { signal } from "@preact/signals";
import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { type Clip, pixelsOf } from "../../src/index.ts";
import { Button } from "../components/button.tsx";
import { contextOf } from "../components/canvas.tsx";

const FRAME_MS = 200;

/** All clips play in step. */
const frame = signal(0);
const isPlaying = signal(!matchMedia("(prefers-reduced-motion: reduce)").matches);

export function Picture({ clip, label }: { clip: Clip; label: string }): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const shown = clip.frames > 1 ? frame.value % clip.frames : 0;
  useEffect(() => {
    const context = canvas.current && contextOf(canvas.current, clip.width, clip.height);
    context?.putImageData(new ImageData(pixelsOf(clip, shown), clip.width), 0, 0);
  }, [clip, shown]);
  return (
    <div class="picture" role="img" aria-label={label}>
      <canvas ref={canvas} />
    </div>
  );
}

export function Playback(): VNode {
  useEffect(() => {
    const timer = isPlaying.value ? setInterval(() => frame.value++, FRAME_MS) : undefined;
    return () => clearInterval(timer);
  }, [isPlaying.value]);
  return (
    <div class="row">
      {!isPlaying.value && (
        <Button kind="quiet" onPress={() => frame.value++}>
          Next frame
        </Button>
      )}
      <Button
        key="toggle"
        kind="quiet"
        onPress={() => {
          isPlaying.value = !isPlaying.value;
        }}
      >
        {isPlaying.value ? "Hold the clips" : "Play the clips"}
      </Button>
    </div>
  );
}
