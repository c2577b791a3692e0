"""Fits the last layer of a cascade's middle stage, to give the outputs of the whole network.

The convolutions' own part in those outputs is linear, and known. Ridge regression estimates the
Bi-LSTM's part. It needs no labels, so any texts will do.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.quantised import Embeddings
from fastcbm.config import RunSettings
from fastcbm.data.corpus import Corpus
from fastcbm.text.batch import Batch, Doubles, Floats, Indices

_MOST_TEXTS, _MOST_CHARACTERS = 8000, 1_500_000
_RIDGES = 10 ** np.arange(-2, 2.5, 0.5)  # In units of a text's squared distance from the mean.


class Head(NamedTuple):
    """A last layer, and its `errors` on some texts, each as if it had been fitted without that."""

    weight: Floats
    bias: Floats
    errors: Floats


def fit_head(
    network: NetworkBranch, corpus: Corpus, judged: Indices, others: Indices, threads: int
) -> Head:
    """Fit on the rows that are `judged` and some `others`, and return the errors of the former."""
    weights, scorer = network.weights, network.scorer(RunSettings("int8", threads, "cpu"))
    direct = weights["output_weight"] @ weights["fuse_weight"]
    convolutions = scorer.with_conv_head(direct, weights["output_bias"])
    parts = []

    def add(rows: Indices) -> int:
        characters = 0
        for texts in filter(None, corpus.texts(rows)):
            tokens = network.tokenizer.encode(texts, threads)
            known, peaks = convolutions.score_with_features(tokens)
            rest = scorer.score_with_features(tokens, peaks)[0].values - known.values
            parts.append((peaks, _mean_embeddings(tokens, Embeddings(weights)), rest))
            characters += sum(map(len, texts))
        return characters

    rows, places = np.unique(judged, return_inverse=True)
    affordable = min(_MOST_TEXTS, _MOST_CHARACTERS * len(rows) // max(1, add(rows)))
    add(others[~np.isin(others, rows)][: max(0, affordable - len(rows))])
    peaks, means, rest = map(np.concatenate, zip(*parts, strict=True))
    # The two kinds of feature get the same variance in all, and so the same say.
    scales = [np.full(x.shape[1], (x.var(axis=0).sum() or 1) ** -0.5) for x in (peaks, means)]
    weight, bias, errors = _ridge(np.hstack([peaks, means]) * np.concatenate(scales), rest)
    weight *= np.concatenate(scales)
    weight[:, : direct.shape[1]] += direct
    fitted = weight, weights["output_bias"] + bias, errors[places]
    return Head(*(np.ascontiguousarray(part, np.float32) for part in fitted))


def _mean_embeddings(tokens: Batch, embeddings: Embeddings) -> Floats:
    used, columns = np.unique(tokens.ids, return_inverse=True)
    shares = 1 / np.repeat(tokens.lengths.astype(np.float32), tokens.lengths)
    return csr_array((shares, columns, tokens.offsets), (len(tokens), len(used))) @ embeddings[used]


def _ridge(x: Doubles, y: Floats) -> tuple[Doubles, Doubles, Doubles]:
    """Return the weight, bias and leave-one-out errors of the ridge that errs least."""
    weight, varies = np.zeros((y.shape[1], x.shape[1])), np.ptp(x, axis=0) > 0
    centre, mean = x.mean(axis=0), y.mean(axis=0, dtype=np.float64)
    centred, wanted = (x - centre)[:, varies], y - mean
    variances, axes = np.linalg.eigh(centred.T @ centred)
    rotated = centred @ axes
    squares, products = np.square(rotated), rotated.T @ wanted

    def fitted(ridge: float) -> tuple[Doubles, Doubles]:
        inverses = 1 / (variances + ridge * variances.sum() / len(x))
        slopes, leverages = products * inverses[:, None], squares @ inverses + 1 / len(x)
        return slopes, (rotated @ slopes - wanted) / (1 - leverages[:, None])

    slopes, errors = min(map(fitted, _RIDGES), key=lambda fit: float(np.square(fit[1]).sum()))
    weight[:, varies] = (axes @ slopes).T
    return weight, mean - weight @ centre, errors
