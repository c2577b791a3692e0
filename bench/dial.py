"""Measures accuracy and file-to-file speed on one thread, for our settings and for other tools.

    python bench/dial.py DATA FOLDER ag_news --plot docs/dial.svg
    python bench/dial.py DATA FOLDER ag_news web_pages --cheapest

FOLDER keeps every trained model. Each contender labels copies of the test split, from JSONL to
JSONL. Ours is timed as a command, with its start-up, and the others with their models loaded.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")

import argparse
import gzip
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dial_peers
import msgspec
import numpy as np
from accuracy import read

import fastcbm
from fastcbm.benchmarks.timing import race

SECONDS = 10  # For each contender in each round.
SETTINGS = {
    "whole model": [],
    "--fast": ["--fast"],
    "--network-share 0.03": ["--network-share", "0.03"],
    "--network-share 0": ["--network-share", "0"],
}

Run = Callable[[Path, Path], object]


def by_peer(predict: dial_peers.Predict, source: Path, target: Path) -> None:
    encoder = msgspec.json.Encoder()
    with source.open("rb") as lines, target.open("wb") as output:
        while records := list(map(msgspec.json.decode, lines.readlines(1 << 19))):
            answers = predict([record["text"] for record in records])
            for record, label, score in zip(records, *answers, strict=True):
                record["predicted_label"], record["predicted_score"] = label, score
            output.write(encoder.encode_lines(records))


def by_command(model: Path, flags: list[str], source: Path, target: Path) -> None:
    command = [sys.executable, "-m", "fastcbm", "classify", source, "-m", model, "-o", target]
    subprocess.run(
        [*command, "--overwrite", "--threads", "1", *flags], check=True, capture_output=True
    )


def contenders(name: str, options: argparse.Namespace) -> dict[str, Run]:
    training, runs = read(options.data / name / "train.jsonl.gz"), {}
    (folder := options.folder / name).mkdir(parents=True, exist_ok=True)
    if options.cheapest:
        titles, model = ["whole model", "--fast", "--network-share 0"], folder / "paper.fcbm"
        if not model.exists():  # This has the same n-grams, and trains in seconds.
            titles, model = ["--arch ngram"], folder / "ngram.fcbm"
        if not model.exists():
            fastcbm.Classifier(arch="ngram").fit(*training).save(model)
        for title in titles:
            runs[f"fastcbm: {title}"] = partial(by_command, model, SETTINGS.get(title, []))
        title, predict = next(dial_peers.fasttext_peers(*training, folder))
        return runs | {title: partial(by_peer, predict)}
    for size, prefix in ("paper", "fastcbm"), ("small", "fastcbm small"):
        if not (model := folder / f"{size}.fcbm").exists():
            fastcbm.Classifier(size=size).fit(*training).save(model)
        for title, flags in list(SETTINGS.items())[: 2 if size == "small" else None]:
            runs[f"{prefix}: {title}"] = partial(by_command, model, flags)
    minilm = partial(dial_peers.minilm_peers, epochs=1 if len(training[0]) > 20_000 else 4)
    for peers in (
        dial_peers.fasttext_peers,
        dial_peers.svm_peers,
        dial_peers.model2vec_peers,
        minilm,
    ):
        runs |= {title: partial(by_peer, predict) for title, predict in peers(*training, folder)}
    return runs


def measure(
    name: str, runs: dict[str, Run], options: argparse.Namespace
) -> dict[str, tuple[float, float]]:
    """Return each contender's documents a second, and its accuracy."""
    test = gzip.decompress((options.data / name / "test.jsonl.gz").read_bytes())
    output, calls, counts, accuracies = options.folder / "out.jsonl", {}, {}, {}
    for index, (title, run) in enumerate(runs.items()):
        corpus, copies = options.folder / f"{index}.jsonl", 1
        while True:
            corpus.write_bytes(test * copies)
            start = time.perf_counter()
            run(corpus, output)
            seconds = time.perf_counter() - start
            if copies == 1:
                rows = list(map(json.loads, output.read_bytes().splitlines()))
                accuracies[title] = np.mean(
                    [row["predicted_label"] == row["label"] for row in rows]
                )
            if seconds > SECONDS / 4:
                break
            copies = 1 + int(copies * SECONDS / 2.5 / seconds)
        copies = max(1, round(copies * SECONDS / seconds))
        corpus.write_bytes(test * copies)
        calls[title], counts[title] = partial(run, corpus, output), copies * len(rows)
    seconds = race(calls, 0, rounds=3)
    for path in options.folder.glob("*.jsonl"):
        path.unlink()
    return {title: (counts[title] / seconds[title], accuracies[title]) for title in runs}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--train-only", action="store_true", help="for a machine that is busy")
    parser.add_argument(
        "--cheapest", action="store_true", help="only beside fastText, training no network"
    )
    options, results = parser.parse_args(), {}
    for name in options.sets:
        runs = contenders(name, options)
        if options.train_only:
            continue
        results[name] = measure(name, runs, options)
        print(f"\n| {name} | Documents a second | Accuracy |\n|---|---|---|")
        for title, (rate, accuracy) in results[name].items():
            print(f"| {title} | {rate:,.0f} | {accuracy:.2%} |", flush=True)
    if options.plot:
        from dial_plot import draw

        (options.folder / "results.json").write_text(json.dumps(results))
        draw(results, options.plot)


if __name__ == "__main__":
    main()
