"""Test accuracy, size and speed on any sets, beside fastText, TF-IDF and a frozen transformer.

    python bench/languages.py DATA RESULTS.json [--sets NAME...] [--systems NAME...] [--max-size N]

Each result is saved as it comes, and a second run does only what is missing. Speed is that of
`predict` on the test texts, on one thread, by CPU time. The systems of one run take turns at it.
"""

import argparse
import json
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from dial_peers import fasttext_lines
from few_labels import FrozenTeacher
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import fastcbm
from fastcbm.config import ReadSettings
from fastcbm.config.sizes import size_text
from fastcbm.records.reader import read_labelled
from fastcbm.teachers.translations import MODEL

SETS = [f"topics_{code}" for code in ("deu", "rus", "arb", "hin", "jpn")]
SETS += ["tweets_spanish", "tweets_arabic"]
FASTTEXT_UPDATES = 150_000, 600_000  # Validation picks one.
QUANTISED_ROWS, TURNS = 100_000, 3


class FastText:
    """fastText on words and their pairs, or on words and their character 2- to 4-grams."""

    def __init__(self, texts, labels, characters=False, quantised=False):
        import fasttext

        self.names = sorted(set(labels))
        numbers, lines = {x: n for n, x in enumerate(self.names)}, fasttext_lines([*texts, ""])
        order = np.random.default_rng(0).permutation(len(texts))
        marked, held = (
            [f"__label__{numbers[labels[i]]} {lines[i]}" for i in order],
            len(texts) // 10,
        )
        features = {"minn": 2, "maxn": 4} if characters else {"wordNgrams": 2}
        width = 16 if len(self.names) < 50 else 32
        with tempfile.TemporaryDirectory() as folder:
            for name, part in ("all", marked), ("valid", marked[:held]), ("train", marked[held:]):
                Path(folder, name).write_text("".join(part))

            def trained(part, updates):
                settings = {"epoch": -(-updates // len(texts)), "lr": 1.0, "dim": width, **features}
                return fasttext.train_supervised(
                    f"{folder}/{part}", thread=1, verbose=0, **settings
                )

            best = max(
                FASTTEXT_UPDATES, key=lambda n: trained("train", n).test(f"{folder}/valid")[1]
            )
            self.model = trained("all", best)
            if quantised:
                settings = {"cutoff": QUANTISED_ROWS, "retrain": True, "qnorm": True, "thread": 1}
                self.model.quantize(f"{folder}/all", verbose=0, **settings)

    def predict(self, texts):
        found, _ = self.model.f.multilinePredict(fasttext_lines([*texts, ""])[:-1], 1, 0, "strict")
        return [self.names[int(top[0][9:])] if top else None for top in found]

    def save(self, path):
        self.model.save_model(str(path))


def fit_tf_idf(texts, labels):
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(vectoriser, LinearSVC()).fit(texts, labels)


def systems(max_size):
    def ours(texts, labels, **settings):
        return fastcbm.Classifier(threads=1, max_size=max_size, **settings).fit(texts, labels)

    return {
        "fastcbm": ours,
        "ngram": partial(ours, arch="ngram"),
        "fasttext": FastText,
        "fasttext-quantised": partial(FastText, quantised=True),
        "fasttext-characters": partial(FastText, characters=True),
        "fasttext-characters-quantised": partial(FastText, characters=True, quantised=True),
        "tf-idf": fit_tf_idf,
        "transformer": partial(FrozenTeacher, seed=0, source=MODEL, cached=False),
    }


def measure(folder: Path, fits: dict) -> dict[str, dict[str, float]]:
    training, (texts, labels) = (
        tuple(map(list, zip(*read_labelled([path], ReadSettings()), strict=True)))
        for path in (folder / "train.jsonl.gz", folder / "test.jsonl.gz")
    )
    models, results = {}, {}
    for name, fit in fits.items():
        start = time.process_time()
        models[name] = model = fit(*training)
        results[name] = {"seconds": time.process_time() - start, "bytes": 0, "speed": 0}
        if hasattr(model, "save"):
            with tempfile.TemporaryDirectory() as scratch:
                model.save(path := Path(scratch, "model"))
                results[name]["bytes"] = path.stat().st_size
    for turn in range(TURNS):
        for name, result in results.items():
            if turn and len(texts) / result["speed"] > 1:  # One turn times a slow system well.
                continue
            start = time.process_time()
            found = models[name].predict(texts)
            result["speed"] = max(result["speed"], len(texts) / (time.process_time() - start))
            result["accuracy"] = float(np.mean(np.array(found) == np.array(labels)))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    usual = [name for name in systems(None) if "quantised" not in name]
    parser.add_argument("--systems", nargs="+", choices=systems(None), default=usual)
    parser.add_argument("--max-size")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    saved = json.loads(options.results.read_text()) if options.results.exists() else {}
    for name in options.sets:
        known, fits = saved.setdefault(name, {}), systems(options.max_size)
        missing = {system: fits[system] for system in options.systems if system not in known}
        known |= measure(options.data / name, missing)
        options.results.write_text(json.dumps(saved, indent=1))

    columns = ["System", *options.sets, "Mean", "File", "Texts a second", "Seconds to train"]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for system in options.systems:
        found = [saved[name][system] for name in options.sets]
        mean = {key: np.mean([one[key] for one in found]) for key in found[0]}
        row = [system, *(f"{100 * one['accuracy']:.1f}" for one in [*found, mean])]
        row += [size_text(mean["bytes"]) if mean["bytes"] else "", f"{mean['speed']:,.0f}"]
        print(f"| {' | '.join(row)} | {mean['seconds']:.0f} |")


if __name__ == "__main__":
    main()
