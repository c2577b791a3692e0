"""Times `train --arch ngram` on made-up texts in very many classes, with its peak memory.

    python bench/many_classes.py [--texts 100000] [--classes 10000]

A text has 30 words, drawn by Zipf's law from 50,000, and three of the eight words of its class.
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

import fastcbm

WORDS, TEST_TEXTS = 50_000, 2000


def made_up(count: int, classes: int) -> tuple[list[str], list[int]]:
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (WORDS, 6))
    words, chances = np.array(list(map("".join, letters))), 1 / np.arange(1, WORDS + 1)
    of_class, labels = rng.integers(WORDS, size=(classes, 8)), np.arange(count) % classes
    telling = of_class[labels[:, None], rng.integers(8, size=(count, 3))]
    rows = np.hstack([rng.choice(WORDS, (count, 30), p=chances / chances.sum()), telling])
    return list(map(" ".join, words[rng.permuted(rows, axis=1)].tolist())), labels.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--texts", type=int, default=100_000)
    parser.add_argument("--classes", type=int, default=10_000)
    options = parser.parse_args()
    texts, labels = made_up(options.texts + TEST_TEXTS, options.classes)
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "train.jsonl"), Path(folder, "model.fcbm")
        rows = zip(texts[: options.texts], labels, strict=False)
        data.write_text("".join(json.dumps({"text": x, "label": y}) + "\n" for x, y in rows))
        command = [sys.executable, "-m", "fastcbm", "train", data, "--arch", "ngram", "-o", model]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        score = fastcbm.load(model).score(texts[options.texts :], labels[options.texts :])
        print(
            f"{seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU), "
            f"{usage.ru_maxrss / 1e3:,.0f} MB of memory, a file of "
            f"{model.stat().st_size / 1e6:.0f} MB, accuracy {score:.1%}"
        )


if __name__ == "__main__":
    main()
