/** Stands where a figure will be, so that the layout holds still when it arrives. */
export const UNKNOWN = "–";

export function formatCount(count: number | undefined): string {
  return count === undefined ? UNKNOWN : Math.round(count).toLocaleString("en");
}

export function formatLoss(loss: number | undefined): string {
  return loss === undefined ? UNKNOWN : loss.toFixed(2);
}
