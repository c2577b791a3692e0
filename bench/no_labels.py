"""Test accuracy where labels are few or absent, and the training texts are unlabelled.

    python bench/no_labels.py DATA RESULTS.json [--routes names teacher few rounds] [--tune]

| Route | What a model is given |
|---|---|
| alone | The classes' names |
| names | The names, and unlabelled texts |
| teacher | The same, and e5-small-v2 |
| eight, few | Eight labels a class: alone, and with unlabelled texts |
| rounds, random | 1,000 answers of a mock server, which knows the true labels |

Each result is saved as it comes, and a second run does only what is missing.
"""

import argparse
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from few_labels import SETS, TEACHER, drawn, split

import fastcbm
from fastcbm.evaluation.metrics import evaluate, in_batches
from fastcbm.teachers.prompt import as_sent

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from llm_mock import serving

NAMED, ASKED = ("ag_news", "dbpedia", "banking77", "sst2"), ("banking77", "clinc150")
ROUTES = {"alone": NAMED, "names": NAMED, "teacher": NAMED, "eight": SETS, "few": SETS}
ROUTES |= {"rounds": ASKED, "random": ASKED}
TUNING_TEXTS = 1500


def asked(route: str, texts: list[str], labels: list[str], **settings) -> fastcbm.Classifier:
    """Ask a mock. At random, no text is picked, so that the pool's own order decides."""
    truth = dict(zip(map(as_sent, texts), labels, strict=True))
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=cache),
        serving(truth.get) as server,
    ):
        classifier = fastcbm.Classifier(teacher="mock", teacher_url=server.url, **settings)
        if route == "rounds":
            return classifier.fit(texts)
        nothing = np.zeros(0, np.int64)
        with mock.patch("fastcbm.training.labelling.asking.most_useful", return_value=nothing):
            return classifier.fit(texts)


def measure(arguments: argparse.Namespace, route: str, name: str, seed: int) -> dict:
    texts, labels = split(arguments.data, name, "train")
    test, skipped = split(arguments.data, name, "test"), TUNING_TEXTS * arguments.tune
    test = (texts[:skipped], labels[:skipped]) if arguments.tune else test
    texts, labels = (column[skipped:][: arguments.texts] for column in (texts, labels))
    settings = {"seed": seed, "threads": arguments.threads}
    named, start = settings | {"classes": sorted(set(labels))}, time.perf_counter()
    if route in ("eight", "few"):
        labelled = drawn(arguments.data, name, 8, seed)
        others = texts if route == "few" else None
        model = fastcbm.Classifier(**settings).fit(*labelled, unlabelled=others)
    elif route in ("rounds", "random"):
        model = asked(route, texts, labels, **named)
    else:
        teacher = TEACHER if route == "teacher" else None
        model = fastcbm.Classifier(teacher=teacher, **named).fit(texts * (route != "alone"))
    seconds, record = time.perf_counter() - start, model.model.training
    figures = evaluate(model.engine, in_batches(*test)).figures
    found = {"accuracy": figures["accuracy"], "ece": figures["ece"], "seconds": seconds}
    return found | {"reported": record.valid_score, "how": [*record.labellers, record.method]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--sets", nargs="+", help="in place of each route's usual sets")
    parser.add_argument("--texts", type=int, help="the most unlabelled texts to give")
    parser.add_argument("--draws", type=int, default=1)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tune", action="store_true", help="score on training texts, kept aside")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    path = arguments.results
    results = json.loads(path.read_text()) if path.exists() else {}
    print("| Route | Set | Accuracy | Calibration error | Seconds |\n|---|---|---|---|---|")
    for route in arguments.routes:
        for name in arguments.sets or ROUTES[route]:
            keys = [f"{route} {name} {seed}" for seed in range(arguments.draws)]
            for seed, key in enumerate(keys):
                if key not in results:
                    results[key] = measure(arguments, route, name, seed)
                    path.write_text(json.dumps(results, indent=1))
            accuracy, error, seconds = (
                np.mean([results[key][figure] for key in keys])
                for figure in ("accuracy", "ece", "seconds")
            )
            print(
                f"| {route} | {name} | {accuracy:.1%} | {error:.3f} | {seconds:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
