import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { otherTheme } from "../shell/theme.ts";
import { useSize } from "./size.ts";

interface Props {
  label: string;
  class: string;
  /** In CSS pixels. It is called again whenever anything changes. */
  draw(context: CanvasRenderingContext2D, width: number, height: number): void;
  /** Hears where the pointer is, as shares of the width and the height. */
  onPoint?(x: number, y: number): void;
}

/** For figures with too many marks to be elements. CSS gives it its size. */
export function Canvas({ label, class: className, draw, onPoint }: Props): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [width, height] = useSize(canvas);
  useEffect(() => {
    const context = canvas.current && contextOf(canvas.current, width * devicePixelRatio, height * devicePixelRatio);
    if (!context || width === 0) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    draw(context, width, height);
  }, [draw, width, height, otherTheme()]);
  const point = ({ offsetX, offsetY }: PointerEvent): void => onPoint?.(offsetX / width, offsetY / height);
  return (
    <div class={`canvas ${className}`} role="img" aria-label={label}>
      <canvas ref={canvas} onPointerMove={point} onPointerDown={point} />
    </div>
  );
}

/** Cleared, and painted by the CPU: the GPU is busy training, and the page must not queue behind it. */
export function contextOf(canvas: HTMLCanvasElement, width: number, height: number): CanvasRenderingContext2D | null {
  Object.assign(canvas, { width: Math.round(width), height: Math.round(height) });
  return canvas.getContext("2d", { willReadFrequently: true });
}
