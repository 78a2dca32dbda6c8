import { useSignal } from "@preact/signals";
import type { RefObject } from "preact";
import { useEffect } from "preact/hooks";

/** An element's size in CSS pixels, which is zero until it has been laid out. */
export function useSize(element: RefObject<Element | null>): [width: number, height: number] {
  const size = useSignal<[number, number]>([0, 0]);
  useEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => {
      size.value = [contentRect.width, contentRect.height];
    });
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return size.value;
}
