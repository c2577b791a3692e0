"""A third kind of branch needs its own classes, a place in `BRANCHES`, and nothing else."""

import json
import re
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pytest
from synthetic import keyword_texts

import fastcbm
from fastcbm import branches
from fastcbm.branches.base import NO_TOKENS, Branch, Outputs, Scorer
from fastcbm.branches.fitting import Fitted, HeldOut
from fastcbm.config import RunSettings
from fastcbm.data.objective import linear_targets
from fastcbm.errors import InputError
from fastcbm.tensor_file import check_tensor
from fastcbm.text.batch import offsets_of

WORD = re.compile(r"\w+")


def features(texts):
    """Give each text its number of words in capitals, which the other branches cannot see."""
    return np.array([[sum(map(str.isupper, WORD.findall(text))), 1] for text in texts], np.float32)


@dataclass
class CapitalsScorer(Scorer):
    weights: np.ndarray
    threads: int

    def score(self, texts):
        familiarity = np.float32([1 if text.strip() else NO_TOKENS for text in texts])
        return Outputs(features(texts).reshape(-1, 2) @ self.weights, familiarity)

    def attribute(self, texts, directions, scored):
        words = [
            [(*word.span(), weight * word[0].isupper()) for word in WORD.finditer(text)]
            for text, weight in zip(texts, directions @ self.weights[0], strict=True)
        ]
        spans = np.array([*chain(*words)], [("start", "i4"), ("end", "i4"), ("weight", "f4")])
        return spans, offsets_of(np.array([*map(len, words)]))


@dataclass(frozen=True, eq=False)
class CapitalsBranch(Branch):
    name, title, share = "capitals", "capitals branch", 0.5

    weights: np.ndarray

    @staticmethod
    def is_in(arch):
        return True

    @staticmethod
    def fit(job):
        texts = [*chain(*job.corpus.texts())]
        signs, _ = linear_targets(job.objective, range(len(job.objective.priors)))

        def fitted(rows):
            return CapitalsBranch(np.linalg.lstsq(features(texts)[rows], signs[rows])[0].copy())

        parts = [
            fitted(train).scorer(RunSettings()).score([texts[row] for row in valid])
            for train, valid in job.split.folds
        ]
        held_out = HeldOut(CapitalsBranch, Outputs.joined(parts), are_margins=True)
        return Fitted(fitted(job.split.train), held_out, lambda: fitted(job.split.folds[-1].train))

    def scorer(self, settings):
        return CapitalsScorer(self.weights, settings.thread_count)

    def stored(self):
        return {}, {"capitals_weights": self.weights}

    @classmethod
    def restored(cls, header, tensors, rules, outputs):
        check_tensor(cls.name, weights := tensors.pop("capitals_weights"), "float32", (2, outputs))
        return cls(weights)

    def export(self, graph):
        raise NotImplementedError

    def facts(self):
        return {"capitals_weights": self.weights.size}


def messages(seed):
    labels = ["angry", "calm"] * 300
    return keyword_texts(["NOW", "now"] * 300, seed), labels


@pytest.mark.parametrize("arch", ["ngram", "cbm+ngram"])
def test_a_third_branch_trains_scores_explains_saves_and_loads(tiny, command, monkeypatch, arch):
    settings, (texts, labels) = tiny | {"arch": arch, "epochs": 1}, messages(1)
    assert fastcbm.Classifier(**settings).fit(*messages(0)).score(texts, labels) < 0.65

    with monkeypatch.context() as patch:
        patch.setattr(branches, "BRANCHES", (*branches.BRANCHES, CapitalsBranch))
        fitted = fastcbm.Classifier(**settings).fit(*messages(0))
        assert fitted.score(texts, labels) == fitted.model.training.branch_scores["capitals"] == 1
        assert fitted.predict_proba([""])[0] == pytest.approx([0.5, 0.5])

        fitted.save("model.fcbm")
        loaded = fastcbm.load("model.fcbm")
        assert np.array_equal(loaded.predict_proba(texts), fitted.predict_proba(texts))
        (answer,) = loaded.explain(["w1 w2 HELP w3"])
        assert (answer["label"], answer["spans"][0]["text"]) == ("angry", "HELP")
        assert fastcbm.load("model.fcbm", network_share=1).score(texts, labels) == 1
        assert json.loads(command("info -m model.fcbm --json").out)["capitals_weights"] == 4

    with pytest.raises(InputError, match="capitals_weights does not belong"):
        fastcbm.load("model.fcbm")
