"""Times every command and public method on inputs of extreme shapes, for corners.md.

    python bench/corners.py [--only commands learning ...] > bench/corners.md

Texts are drawn from English words by Zipf's law. Models train for one epoch, since speed does not
depend on what they learn. Everything runs on one thread, and a command's time includes its start.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

import fastcbm
from fastcbm.augmentation import eda
from fastcbm.config import Arch

os.environ["OMP_NUM_THREADS"] = "1"
warnings.simplefilter("ignore")


class Shape(NamedTuple):
    texts: int
    words: int
    classes: int = 2
    chinese: bool = False


SHAPES = {
    "1 text": Shape(1, 3),
    "1M texts of 3 words": Shape(1_000_000, 3),
    "5k texts of 40 words": Shape(5000, 40),
    "2 texts of 100k words": Shape(2, 100_000),
    "5k texts, 2,000 classes": Shape(5000, 40, 2000),
    "5k Chinese texts": Shape(5000, 40, chinese=True),
}
LEARNING_SHAPES = {
    "500 texts of 40 words": Shape(500, 40),
    "8 texts of 1k words": Shape(8, 1000),
    "1.5k texts of 8 words, 300 classes": Shape(1500, 8, 300),
    "500 Chinese texts": Shape(500, 40, chinese=True),
}
USUAL = SHAPES["5k texts of 40 words"]
FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "json", "csv", "tsv", "parquet", "xlsx", "txt"]


@cache
def corpus(shape: Shape, seed: int = 0) -> tuple[list[str], list[str]]:
    """A text's first word tells its label."""
    rng = np.random.default_rng(seed)
    words = (
        list(map(chr, range(0x4E00, 0x5E00))) if shape.chinese else sorted(eda._synonyms(), key=len)
    )
    draws = (len(words) ** rng.random((shape.texts, shape.words))).astype(int) - 1
    draws[:, 0] = 500 + np.arange(shape.texts) % shape.classes
    join = ("" if shape.chinese else " ").join
    rows = np.array(words, object)[draws].tolist()
    return list(map(join, rows)), [f"class_{word}" for word in draws[:, 0]]


def seconds(call: Callable[[], object]) -> float:
    """Return the best time of a few calls, or the time of one that is slow."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def run(*arguments: object) -> float:
    command = [sys.executable, "-m", "fastcbm", *map(str, arguments)]
    return seconds(partial(subprocess.run, command, check=True, capture_output=True))


@cache
def saved(shape: Shape) -> Path:
    path = Path("-".join(map(str, shape)) + ".jsonl")
    rows = ({"text": text, "label": label} for text, label in zip(*corpus(shape), strict=True))
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


@cache
def trained(classes: int, chinese: bool) -> Path:
    path = Path(f"{classes}-{chinese}.fcbm")
    examples = corpus(Shape(max(1000, 3 * classes), 4, classes, chinese), seed=1)
    fastcbm.Classifier(epochs=1, recipe="plain", threads=1).fit(*examples).save(path)
    return path


def model_for(shape: Shape) -> Path:
    return trained(shape.classes, shape.chinese)


def methods() -> None:
    calls = {
        "predict": lambda model, texts, _: model.predict(texts),
        "predict_proba": lambda model, texts, _: model.predict_proba(texts),
        "predict_iter": lambda model, texts, _: list(model.predict_iter(texts)),
        "score": lambda model, texts, labels: model.score(texts, labels),
        "explain": lambda model, texts, _: model.explain(texts),
    }

    def row(name: str, shape: Shape) -> list[object]:
        # With the network, each call on a million would take what the command takes.
        model = fastcbm.load(model_for(shape), network_share=0 if shape.texts > 10**5 else None)
        model.predict(corpus(shape)[0][:2000])
        times = [seconds(partial(call, model, *corpus(shape))) for call in calls.values()]
        return [name + " (`network_share=0`)" * (model.network_share == 0), *times]

    table("Methods, in seconds", ["Input", *calls], (row(*item) for item in SHAPES.items()))

    def of_model(classes: int) -> list[object]:
        model = fastcbm.load(path := trained(classes, False))
        return [
            f"{classes:,} classes",
            seconds(lambda: fastcbm.load(path)),
            seconds(lambda: fastcbm.load(path).predict(["a"])),
            seconds(lambda: model.save("copy.fcbm", overwrite=True)),
            seconds(lambda: pickle.loads(pickle.dumps(model))),
            run("info", "-m", path),
            run("export", "-m", path, "--overwrite"),
        ]

    header = ["Model", "load", "load and predict", "save", "pickle and back", "`info`", "`export`"]
    table("A model, in seconds", header, map(of_model, (2, 2000)))


def commands() -> None:
    def row(name: str, shape: Shape) -> list[object]:
        data, out = saved(shape), ["-o", "out.jsonl", "--overwrite"]
        scoring = [data, "-m", model_for(shape), *["--network-share", 0] * (shape.texts > 10**5)]
        return [
            name + " (`--network-share 0`)" * (shape.texts > 10**5),
            run("classify", *scoring, *out),
            run("classify", *scoring, *out, "--explain"),
            run("classify", *scoring, *out, "--keep", corpus(shape)[1][0], "--keep-top", "10%"),
            run("evaluate", *scoring, "--target-precision", 0.9),
            run("evaluate", *scoring, "--report", "out.html", "--overwrite"),
            run("augment", data, *out, "--copies", 1),
            run("train", data, "--arch", "ngram", "--overwrite") if shape.texts > 1 else "",
        ]

    header = [
        "classify",
        "classify --explain",
        "classify --keep-top",
        "evaluate",
        "evaluate --report",
        "augment --copies 1",
        "train --arch ngram",
    ]
    table("Commands, in seconds", ["Input", *header], (row(*item) for item in SHAPES.items()))


def learning() -> None:
    once = ["--epochs", 1, "--overwrite"]

    def row(name: str, shape: Shape) -> list[object]:
        data, texts = saved(shape), corpus(shape)[0]
        few = saved(shape._replace(texts=min(shape.texts, 4 * shape.classes)))
        names = ",".join(text.split()[0][:12] for text in texts[: shape.classes])
        return [
            name,
            run("train", few, *once),
            run("train", few, *once, "--max-size", "3MB"),
            run("train", few, "--unlabelled", data, *once),
            run("train", "--classes", names, "--unlabelled", data, *once),
            run("review", data, "-o", "out.jsonl", "--overwrite"),
        ]

    header = ["train on 4 a class", "with --max-size", "with --unlabelled", "--classes", "review"]
    shapes = LEARNING_SHAPES.items()
    table("Few labels or none, in seconds", ["Input", *header], (row(*item) for item in shapes))


def formats() -> None:
    shape = Shape(50_000, 40)
    common = ["-m", model_for(shape), "--network-share", 0, "--overwrite", "--prefix"]
    Path("texts.txt").write_text("\n".join(corpus(shape)[0]))

    def row(ending: str) -> list[object]:
        source = "texts.txt" if ending == "txt" else saved(shape)
        writing = run("classify", source, "-o", f"all.{ending}", *common, "a_")
        return [ending, writing, run("classify", f"all.{ending}", "-o", "out.jsonl", *common, "b_")]

    title = "Formats: seconds for 50k texts of 40 words, with `--network-share 0`"
    table(title, ["Format", "To it", "From it"], map(row, FORMATS))


def architectures() -> None:
    def row(arch: Arch) -> list[object]:
        model = fastcbm.Classifier(arch=arch, epochs=1, recipe="plain", threads=1)
        times = [seconds(lambda: model.fit(*corpus(Shape(500, 40), seed=1)))]
        model.set_params(precision="int8")
        for texts in (
            corpus(SHAPES["1 text"])[0],
            corpus(USUAL)[0][:2000],
            corpus(SHAPES["2 texts of 100k words"])[0][:1],
        ):
            model.predict(texts[:500] if len(texts[0]) < 1000 else ["a"])
            times += [seconds(partial(call, texts)) for call in (model.predict, model.explain)]
        return [arch, *times]

    trained(2, False)  # The first fit would pay for the imports.
    inputs = "1 text", "2k texts of 40 words", "1 text of 100k words"
    header = [
        "`arch`",
        "fit: an epoch of 500 texts",
        *(f"{call}: {name}" for name in inputs for call in ("predict", "explain")),
    ]
    table("Architectures, in seconds", header, map(row, get_args(Arch)))


def main() -> None:
    parts = {part.__name__: part for part in (commands, learning, methods, formats, architectures)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    wanted = parser.parse_args().only
    print("# Every corner, timed\n\nWritten by `python bench/corners.py`, which gives the method.")
    print(f"One thread, on {fastcbm.cpu.build().isa}. docs/benchmarks.md names the hardware.")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in wanted:
            parts[name]()


if __name__ == "__main__":
    main()
