"""Measures how many wrong labels `fastcbm review` finds, and how long it takes.

    python bench/review.py DATA [--sets dbpedia banking77] [--seeds 1] [--threads 2]

DATA holds a folder for each set, with train.jsonl.gz. Of 2,000 random rows, 100 get another class
at random. The table gives how many of those are among the first 100 that the command lists. A set's
other wrong labels count as misses. The times include starting Python.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fastcbm.config import ReadSettings
from fastcbm.records.reader import read_labelled

ROWS, WRONG = 2000, 100


def spoiled(path: Path, seed: int) -> tuple[list[dict], set[int]]:
    """Return a sample of a file's rows, and the lines whose labels were made wrong."""
    every, rng = list(read_labelled([path], ReadSettings())), np.random.default_rng(seed)
    drawn = [every[at] for at in rng.permutation(len(every))[:ROWS]]
    rows = [{"text": text, "label": label} for text, label in drawn]
    classes, wrong = sorted({label for _, label in drawn}), rng.permutation(ROWS)[:WRONG]
    for at in wrong:
        others = [label for label in classes if label != rows[at]["label"]]
        rows[at]["label"] = others[rng.integers(len(others))]
    return rows, set((wrong + 1).tolist())


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["dbpedia", "banking77"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--threads", default="2")
    options = parser.parse_args()

    print(
        f"| Set | Seed | Listed | Found, of {WRONG} | Seconds | CPU seconds |\n" + "|---" * 6 + "|"
    )
    for name in options.sets:
        for seed in range(options.seeds):
            rows, wrong = spoiled(options.data / name / "train.jsonl.gz", seed)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "rows.jsonl")
                path.write_text("".join(json.dumps(row) + "\n" for row in rows))
                command = ["review", path, "--count", str(WRONG), "--threads", options.threads]
                began, used = time.perf_counter(), cpu_seconds()
                output = subprocess.check_output([sys.executable, "-m", "fastcbm", *command])
                times = f"{time.perf_counter() - began:.1f} | {cpu_seconds() - used:.1f}"
            listed = {json.loads(line)["review_line"] for line in output.splitlines()}
            print(
                f"| {name} | {seed} | {len(listed)} | {len(listed & wrong)} | {times} |", flush=True
            )


if __name__ == "__main__":
    main()
