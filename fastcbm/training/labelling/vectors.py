"""Vectors of texts, on which a probe is quick to fit: an encoder's, beside ones from the words."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array

from fastcbm import _C, cpu
from fastcbm.branches.network.encoder import Encoder
from fastcbm.branches.network.familiarity import unit
from fastcbm.branches.network.scorer import NetworkScorer
from fastcbm.branches.ngram.features import Keys
from fastcbm.branches.probe import name_vectors
from fastcbm.config import RunSettings
from fastcbm.data.class_list import Meanings
from fastcbm.progress import SILENT, Progress
from fastcbm.text.batch import Floats, Indices, owners_of
from fastcbm.text.tokenizer import TokenRules

Embed = Callable[[Sequence[str]], Floats]

TOPICS, TOPICS_LENGTH = 96, 0.5  # The width of the words' part, and its length beside the other.
_TOPICS_ALONE, _MOST_TERMS, _POWER_STEPS = 384, 1 << 16, 2
_TOPIC_TEXTS, _TOPIC_CHARACTERS, _TEXTS_AT_ONCE = 25_000, 2000, 1024


def encoder_vectors(
    encoder: Encoder | None, rules: TokenRules, threads: int, progress: Progress
) -> Embed | None:
    """Return what gives the `encoder`'s vectors, in which distances are its teachers'."""
    if not (encoder and encoder.networks):
        return None
    network = max(encoder.networks.values(), key=lambda one: one.config.hidden)
    tokenizer = encoder.tokenizer.reading_as(rules)
    weights = network.weights | {"embeddings": encoder.embeddings}
    settings = RunSettings(cpu.fast_precisions()[0], threads, "cpu", cache_megabytes=64)
    scorer, metric = NetworkScorer(network.config, tokenizer, weights, settings), network.metric

    def embed(texts: Sequence[str]) -> Floats:
        return scorer.features(tokenizer.encode(texts, threads)) @ metric.T

    return partial(in_parts, embed, "Encoding the texts", progress)


def in_parts(embed: Embed, stage: str, progress: Progress, texts: Sequence[str]) -> Floats:
    """Call `embed` on a part of the `texts` at a time, which is also the unit of a cache."""
    parts = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        progress.stage(stage, start, len(texts))
        parts.append(embed(texts[start : start + _TEXTS_AT_ONCE]))
    return np.concatenate(parts, dtype=np.float32)


class Topics:
    """Latent semantic analysis of some `texts`: their TF-IDF vectors, reduced to a few numbers.

    It knows the words that go together in this corpus, in any language.
    """

    def __init__(self, texts: Sequence[str], rules: TokenRules, width: int, threads: int) -> None:
        self._terms_of = partial(_terms, rules.splitter(), threads)
        terms, owners = self._terms_of(texts)
        keys, counts = np.unique(terms, return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_TERMS, (counts > 1).sum())])
        self._keys, self._idf = keys[kept], 1 + np.log(len(texts) / counts[kept], dtype=np.float32)
        matrix = self._matrix(terms, owners, len(texts))
        # This is the randomised subspace iteration of Halko et al. 2011.
        shape = len(texts), min(width, *matrix.shape)
        basis = np.random.default_rng(0).standard_normal(shape, np.float32)
        for _ in range(_POWER_STEPS * bool(basis.size)):
            basis = qr(matrix @ (matrix.T @ basis), mode="economic")[0]
        axes = matrix.T @ basis
        squares, rotation = np.linalg.eigh(axes.T @ axes)
        self._axes = axes @ (rotation / np.sqrt(squares.clip(1e-4)))

    def __call__(self, texts: Sequence[str]) -> Floats:
        return unit(self._matrix(*self._terms_of(texts), len(texts)) @ self._axes)

    def _matrix(self, terms: Keys, owners: Indices, count: int) -> csr_array:
        known = np.isin(terms, self._keys)
        columns, owners = self._keys.searchsorted(terms[known]), owners[known]
        values = self._idf[columns]
        values /= np.sqrt(np.bincount(owners, values**2))[owners]
        return csr_array((values, (owners, columns)), shape=(count, len(self._keys)))


def _terms(splitter: _C.Splitter, threads: int, texts: Sequence[str]) -> tuple[Keys, Indices]:
    """Return the n-grams at the start of each text, and the text that each is in."""
    starts = tuple(text[:_TOPIC_CHARACTERS] for text in texts)
    groups = _C.NgramGroup.plain, _C.NgramGroup.revealing
    found = [_C.ngram_keys(splitter, starts, group, threads) for group in groups]
    owners = [owners_of(offsets) for _, offsets in found]
    return np.concatenate([keys for keys, _ in found]), np.concatenate(owners)


class VectorSpace:
    """Joins the vectors of `embed`, if any, with the `Topics` of the first `texts`.

    Attributes
    ----------
    values : ndarray
        The vectors of the `texts`. They are centred, and their mean squared length is 1.
    names : ndarray or None
        The direction of each class, if there are `meanings` and an `embed` to read them.
    """

    def __init__(
        self,
        texts: Sequence[str],
        embed: Embed | None,
        meanings: Meanings | None,
        rules: TokenRules,
        threads: int,
    ) -> None:
        found = Topics(texts[:_TOPIC_TEXTS], rules, TOPICS if embed else _TOPICS_ALONE, threads)
        topics = partial(in_parts, found, "", SILENT)
        self._embeds: list[Embed] = [embed, topics] if embed else [topics]
        parts = [one(texts) for one in self._embeds]
        lengths = unit(np.array([[1, TOPICS_LENGTH][: len(parts)]]))[0]
        scales = lengths / [part.var(axis=0).sum() ** 0.5 or 1 for part in parts]
        self._scale = np.repeat(scales, [part.shape[1] for part in parts]).astype(np.float32)
        self._mean = np.hstack([part.mean(axis=0) for part in parts])
        self.values: Floats = (np.hstack(parts) - self._mean) * self._scale
        self.names = name_vectors(meanings, self.of) if meanings and embed else None

    def of(self, texts: Sequence[str]) -> Floats:
        """Return the vectors of other `texts`."""
        return (np.hstack([one(texts) for one in self._embeds]) - self._mean) * self._scale
