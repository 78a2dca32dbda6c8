"""Has the wandb client take in a run offline, through examples/to_wandb.py, and checks the file that the client wrote."""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

# Before wandb is imported, so that neither this process nor the script's tries to reach any server.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")

from wandb.proto.wandb_internal_pb2 import Record  # noqa: E402

SCRIPT = Path(__file__).parents[3] / "examples" / "to_wandb.py"

# A .wandb file is a LevelDB log after a header of its own: blocks of chunks, of which several may make one record.
FILE_HEADER, BLOCK = 7, 32768
CHUNK_HEADER = struct.Struct("<IHB")
WHOLE, LAST = 1, 4


def records_in(data: bytes) -> Iterator[Record]:
    at, parts = FILE_HEADER, b""
    while at < len(data):
        if (left := BLOCK - at % BLOCK) < CHUNK_HEADER.size:
            at += left
            continue
        checksum, length, kind = CHUNK_HEADER.unpack_from(data, at)
        at += CHUNK_HEADER.size + length
        chunk = data[at - length : at]
        if zlib.crc32(bytes([kind]) + chunk) != checksum:
            sys.exit(f"The chunk that ends at byte {at} has a wrong checksum.")
        parts += chunk
        if kind in (WHOLE, LAST):
            yield Record.FromString(parts)
            parts = b""


def values_of(items) -> dict:
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def count_numbers(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(count_numbers, value.values() if isinstance(value, dict) else value))
    return int(isinstance(value, int | float))


def look_up(value: object, key: str) -> object:
    for part in key.split("/"):
        value = value[int(part)] if isinstance(value, list) else value[part]
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--follow", action="store_true", help="for a run that is still training")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        homes = {f"WANDB_{name}": folder for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR")}
        command = [sys.executable, SCRIPT, args.run, *(["--follow"] if args.follow else [])]
        subprocess.run(command, env={**os.environ, **homes}, stdout=sys.stderr, check=True)
        [path] = Path(folder).glob("wandb/offline-run-*/*.wandb")
        records = list(records_in(path.read_bytes()))

    config = values_of(next(record.run for record in records if record.HasField("run")).config.update)
    config.pop("_wandb", None)
    if config != json.loads((args.run / "recipe.json").read_text(encoding="utf-8")):
        sys.exit("The config that wandb holds is not recipe.json.")

    lines = [json.loads(line) for line in (args.run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()]
    rows = [values_of(record.history.item) for record in records if record.HasField("history")]
    if not rows or [row["_step"] for row in rows] != [line.pop("step") for line in lines]:
        sys.exit(f"wandb holds {len(rows)} steps, which are not the {len(lines)} of metrics.jsonl.")
    for row, line in zip(rows, lines):
        logged = {key: value for key, value in row.items() if not key.startswith("_")}
        if len(logged) != count_numbers(line) or any(look_up(line, key) != value for key, value in logged.items()):
            sys.exit(f"At step {row['_step']}, wandb holds {logged}, but metrics.jsonl has {line}.")
    print(json.dumps({"wandb": version("wandb"), "steps": len(rows), "scalars": sum(map(count_numbers, lines))}))


if __name__ == "__main__":
    main()
