"""Measures the test accuracy of a model with and without a teacher, and that of the teacher.

    python bench/distillation.py DATA sst2|trec [--size small] [--seeds 3]

sst2 learns from DistilBERT over the sentences of imdb's training reviews. trec learns from MiniLM,
fine-tuned on trec first, over the questions of yahoo_titles' training split.
"""

import argparse
import re
from pathlib import Path

import numpy as np
from accuracy import read

import fastcbm
from fastcbm.config import TrainSettings
from fastcbm.training import run

TEACHERS = {
    "sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "trec": "sentence-transformers/all-MiniLM-L6-v2",
}


def unlabelled(data: Path, name: str) -> list[str]:
    if name == "trec":
        return list(read(data / "yahoo_titles" / "train.jsonl.gz")[0])
    reviews = read(data / "imdb" / "train.jsonl.gz")[0]
    sentences = (part for text in reviews for part in re.split(r"(?<=[.!?])\s+|<br />", text))
    return [sentence for sentence in sentences if 4 <= len(sentence.split()) <= 30]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=TEACHERS)
    parser.add_argument("--size", default=TrainSettings.size)
    parser.add_argument("--epochs", type=int, default=TrainSettings.epochs)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    training, (texts, labels) = (
        read(options.data / options.set / f"{split}.jsonl.gz") for split in ("train", "test")
    )
    corpus, teachers = unlabelled(options.data, options.set), []

    load_teacher = run.load_teacher

    def keeping_the_teacher(*arguments):
        teachers.append(load_teacher(*arguments))
        return teachers[-1]

    run.load_teacher = keeping_the_teacher
    print(
        f"{len(corpus):,} unlabelled texts\n| Seed | Alone | Distilled | Teacher "
        "|\n|---|---|---|---|"
    )
    for seed in range(options.seeds):
        settings = {
            "size": options.size,
            "seed": seed,
            "threads": options.threads,
            "epochs": options.epochs,
        }
        alone = fastcbm.Classifier(**settings).fit(*training)
        pupil = fastcbm.Classifier(**settings, teacher=TEACHERS[options.set], budget=len(corpus))
        pupil.fit(*training, unlabelled=corpus)
        # Both teachers give their outputs in the order of our sorted labels.
        taught = pupil.classes_[teachers[-1].outputs(texts)["logits"].argmax(axis=1)]
        answers = alone.predict(texts), pupil.predict(texts), taught
        scores = " | ".join(
            f"{np.mean(given == np.array(labels, object)):.2%}" for given in answers
        )
        print(f"| {seed} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
