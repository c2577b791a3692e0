"""Test accuracy of models trained with default settings, in fp32 and in the default precision.

    python bench/accuracy.py DATA trec banking77 ag_news [--seeds 3] [--recipe plain] [--reference]

DATA holds a folder for each set, with train.jsonl.gz and test.jsonl.gz.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import fastcbm
from fastcbm.config import ReadSettings, TrainSettings
from fastcbm.nn.layers import ReferenceLayers
from fastcbm.records.reader import read_labelled
from fastcbm.training.trainer import Trainer


def read(path: Path) -> tuple[tuple[str, ...], ...]:
    return tuple(zip(*read_labelled([path], ReadSettings()), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--recipe", default=TrainSettings.recipe)
    parser.add_argument("--reference", action="store_true", help="train in plain PyTorch")
    parser.add_argument("--keep", type=Path, help="a folder to save the models in")
    options = parser.parse_args()
    if options.reference:
        Trainer.layers = ReferenceLayers

    print("| Set | Seed | Epochs | Seconds | fp32 | auto | Its accuracy | Labels as in fp32 |")
    print("|---" * 8 + "|")
    for name in options.sets:
        training, (texts, labels) = (
            read(options.data / name / f"{split}.jsonl.gz") for split in ("train", "test")
        )
        for seed in range(options.seeds):
            start = time.perf_counter()
            classifier = fastcbm.Classifier(
                seed=seed, recipe=options.recipe, threads=options.threads
            ).fit(*training)
            seconds = time.perf_counter() - start
            if options.keep:
                classifier.save(options.keep / f"{name}-{seed}.fcbm", overwrite=True)
            fast, chosen = classifier.predict(texts), classifier.engine.precision
            classifier.precision = "fp32"
            exact, truth = classifier.predict(texts), np.array(labels, object)
            run = f"{name} | {seed} | {len(classifier.model.training.epochs)} | {seconds:.0f}"
            scores = f"{np.mean(exact == truth):.2%} | {chosen} | {np.mean(fast == truth):.2%}"
            print(f"| {run} | {scores} | {np.mean(fast == exact):.2%} |", flush=True)


if __name__ == "__main__":
    main()
