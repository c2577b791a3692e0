"""Test accuracy against the number of labels, beside TF-IDF, fastText and a frozen transformer.

    python bench/few_labels.py DATA RESULTS.json [--labels 2 8 64] [--draws 5] [--plot FILE]

Every system gets the same draws from the training split. Each result is saved as it comes, and a
second run does only what is missing. The last table has each system's speed on ag_news.
"""

import argparse
import json
import tempfile
import time
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from accuracy import read
from dial_peers import fasttext_lines, svm
from sklearn.linear_model import LogisticRegression

import fastcbm
from fastcbm.evaluation.metrics import evaluate, in_batches
from fastcbm.teachers.sentence_encoder import SentenceEncoder

SETS = "banking77", "trec", "sst2", "dbpedia", "ag_news"
TEACHER = "intfloat/e5-small-v2"
MOST_TEST_TEXTS = 2000
FASTTEXT_UPDATES = 100_000  # Its default of five epochs learns nothing from a few labels.


def fit_fastcbm(texts, labels, seed):
    return fastcbm.Classifier(seed=seed, threads=1).fit(texts, labels)


def fit_svm(texts, labels, seed):
    return svm(texts, labels)


class FastText:
    def __init__(self, texts, labels, seed):
        import fasttext

        self.names = sorted(set(labels))
        lines = fasttext_lines([*texts, ""])
        with tempfile.NamedTemporaryFile("w") as file:
            file.writelines(
                f"__label__{self.names.index(label)} {lines[i]}" for i, label in enumerate(labels)
            )
            file.flush()
            epochs = max(25, FASTTEXT_UPDATES // len(texts))
            self.model = fasttext.train_supervised(
                file.name, dim=50, epoch=epochs, lr=0.5, thread=1, seed=seed, verbose=0
            )

    def predict(self, texts):
        found, _ = self.model.f.multilinePredict(fasttext_lines([*texts, ""])[:-1], 1, 0, "strict")
        return [self.names[int(top[0][9:])] if top else None for top in found]


@cache
def teacher(source):
    return SentenceEncoder(source, torch.device("cpu"))


class FrozenTeacher:
    """A logistic regression on the teacher's vectors, centred and scaled to length 1."""

    def __init__(self, texts, labels, seed, source=TEACHER, cached=True):
        self.teacher, self.cached = teacher(source), cached
        vectors = self.teacher.outputs(texts)["vectors"].astype(np.float32)
        self.centre = vectors.mean(axis=0)
        self.length = np.linalg.norm(vectors - self.centre, axis=1).mean()
        self.head = LogisticRegression(C=10, max_iter=500).fit(self.scaled(vectors), labels)

    def scaled(self, vectors):
        return (vectors - self.centre) / self.length

    def predict(self, texts):
        ask = self.teacher.outputs if self.cached else self.teacher.compute
        return self.head.predict(self.scaled(ask(texts)["vectors"]))


SYSTEMS = {
    "fastcbm": fit_fastcbm,
    "e5-small-v2, frozen": FrozenTeacher,
    "TF-IDF + SVM": fit_svm,
    "fastText": FastText,
}


@cache
def split(data: Path, name: str, part: str) -> tuple[list[str], list[str]]:
    texts, labels = read(data / name / f"{part}.jsonl.gz")
    order = np.random.default_rng(0).permutation(len(texts))
    order = order[:MOST_TEST_TEXTS] if part == "test" else order
    return [texts[i] for i in order], [labels[i] for i in order]


def drawn(data: Path, name: str, count: int, seed: int) -> tuple[list[str], list[str]]:
    texts, labels = split(data, name, "train")
    order = np.random.default_rng(seed).permutation(len(texts))
    of_order = np.array(labels)[order]
    kept = np.concatenate([np.flatnonzero(of_order == x)[:count] for x in sorted(set(labels))])
    rows = order[np.sort(kept)]
    return [texts[i] for i in rows], [labels[i] for i in rows]


def measure(data: Path, system: str, name: str, count: int, seed: int) -> dict[str, float]:
    start = time.process_time()
    model = SYSTEMS[system](*drawn(data, name, count, seed), seed)
    figures = {"seconds": time.process_time() - start}
    texts, labels = split(data, name, "test")
    figures["accuracy"] = float(np.mean(np.array(model.predict(texts)) == np.array(labels)))
    if system == "fastcbm":
        figures["ece"] = evaluate(model.engine, in_batches(texts, labels)).figures["ece"]
    if (system, name) == ("fastcbm", "banking77"):
        lines = read(data / "clinc150" / "out_of_scope.jsonl.gz")[0]
        least = np.quantile(model.predict_proba(texts).max(axis=1), 0.05)
        figures["stopped"] = float(np.mean(model.predict_proba(lines).max(axis=1) < least))
    return figures


def speed(data: Path, system: str) -> float:
    """Return the texts a second of `predict`, with the model loaded and warm."""
    model = SYSTEMS[system](*drawn(data, "ag_news", 8, 0), 0)
    texts = list(read(data / "ag_news" / "test.jsonl.gz")[0])
    if isinstance(model, FrozenTeacher):
        texts, model.cached = texts[:600], False
    model.predict(texts[: len(texts) // 2])
    start = time.perf_counter()
    model.predict(texts[len(texts) // 2 :])
    return len(texts) / 2 / (time.perf_counter() - start)


def plot(means: dict[str, dict[int, float]], speeds: dict[str, float], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "labels", "font.size": 9})
    figure = Figure(figsize=(5.6, 3.6), layout="constrained")
    axes, styles = figure.subplots(), ["o-", "s--", "^--", "v--"]
    colours = ["#0b5cad", "#c2571a", "#555555", "#999999"]
    for (system, points), style, colour in zip(means.items(), styles, colours, strict=True):
        label = f"{system}: {float(f'{speeds[system]:.2g}'):,.0f} texts a second"
        axes.plot(list(points), list(points.values()), style, color=colour, label=label)
    axes.set(xscale="log", xlabel="Labels a class", ylabel="Mean test accuracy on five sets, %")
    axes.set_xticks(list(points), list(map(str, points)))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[2, 8, 64])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--systems", nargs="+", default=list(SYSTEMS), choices=SYSTEMS)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for seed, count, system, name in product(
        range(options.draws), options.labels, options.systems, SETS
    ):
        if (key := f"{system}|{count}|{name}|{seed}") not in results:
            results[key] = measure(options.data, system, name, count, seed)
            options.results.write_text(json.dumps(results))

    def mean(system, count, names, figure):
        keys = (f"{system}|{count}|{n}|{seed}" for n in names for seed in range(options.draws))
        return np.mean([results[key][figure] for key in keys])

    print(f"| Labels a class | System | {' | '.join(SETS)} | Mean |\n{'|---' * (len(SETS) + 3)}|")
    for count, system in product(options.labels, options.systems):
        cells = [mean(system, count, names, "accuracy") for names in [*zip(SETS), SETS]]
        print(f"| {count} | {system} | {' | '.join(f'{100 * cell:.1f}' for cell in cells)} |")
    for count in options.labels if "fastcbm" in options.systems else []:
        errors = ", ".join(f"{mean('fastcbm', count, [name], 'ece'):.3f}" for name in SETS)
        seconds = ", ".join(f"{mean('fastcbm', count, [name], 'seconds'):.0f}" for name in SETS)
        stopped = mean("fastcbm", count, ["banking77"], "stopped")
        print(f"{count} a class: calibration error {errors}; seconds {seconds}; {stopped=:.1%}")
    if options.plot:
        speeds = {system: speed(options.data, system) for system in options.systems}
        print("\n".join(f"| {system} | {rate:,.0f} |" for system, rate in speeds.items()))
        means = {
            system: {count: 100 * mean(system, count, SETS, "accuracy") for count in options.labels}
            for system in options.systems
        }
        plot(means, speeds, options.plot)


if __name__ == "__main__":
    main()
