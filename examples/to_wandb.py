"""Gives a Shardlab run's recipe and metrics to Weights & Biases. See docs/wandb.md."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import wandb

SECONDS_BETWEEN_LOOKS = 2


def scalars_in(value: object, name: str = "") -> Iterator[tuple[str, float]]:
    """A figure with many values, such as one for each tensor or expert, becomes a chart for each: NAME/KEY."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from scalars_in(part, f"{name}/{key}" if name else key)
    elif isinstance(value, int | float):
        yield name, value + 0  # The addition turns true into 1. A null, which was not finite, is left out.


def lines_after(step: int, path: Path) -> list[dict]:
    """Reads from the start each time, since a resume rewrites the file. A last line may be only half written."""
    *whole, _ = path.read_text(encoding="utf-8").split("\n")
    return [line for line in map(json.loads, whole) if line["step"] > step]


def is_last(line: dict, trainer: dict) -> bool:
    target, loss = trainer.get("targetLoss"), line.get("valLoss")
    return line["step"] >= trainer["steps"] or (None not in (target, loss) and loss <= target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("--project", default="shardlab")
    parser.add_argument("--name", help="the run's name in W&B (default: the folder's)")
    parser.add_argument("--follow", action="store_true", help="keep logging new steps until the run's last, or Ctrl-C")
    args = parser.parse_args()
    recipe_path, metrics_path = args.run / "recipe.json", args.run / "metrics.jsonl"
    for path in (recipe_path, metrics_path):
        if not path.is_file():
            parser.error(f"{args.run} has no {path.name}. Give the folder of a run that has started.")
    recipe = json.loads(recipe_path.read_text(encoding="utf-8"))

    # W&B would otherwise record this script's machine and repository, as if the run had been made there.
    settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, disable_git=True)
    name = args.name or args.run.resolve().name
    with wandb.init(project=args.project, name=name, config=recipe, settings=settings) as run:
        step, is_over = 0, False
        try:
            while True:
                for line in lines_after(step, metrics_path):
                    is_over, step = is_last(line, recipe["trainer"]), line.pop("step")
                    run.log(dict(scalars_in(line)), step=step, commit=True)
                if is_over or not args.follow:
                    break
                time.sleep(SECONDS_BETWEEN_LOOKS)
        except KeyboardInterrupt:
            pass
    print(f"Logged {args.run} up to step {step}.", file=sys.stderr)


if __name__ == "__main__":
    main()
