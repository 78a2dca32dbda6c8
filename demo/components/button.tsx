import type { ComponentChildren, VNode } from "preact";

interface Props {
  kind?: "primary" | "quiet";
  isEnabled?: boolean;
  onPress(): unknown;
  children: ComponentChildren;
}

/** It uses aria-disabled, since `disabled` would drop the keyboard's focus from a button that was just pressed. */
export function Button({ kind, isEnabled = true, onPress, children }: Props): VNode {
  return (
    <button type="button" class={kind} aria-disabled={!isEnabled} onClick={() => isEnabled && onPress()}>
      {children}
    </button>
  );
}
