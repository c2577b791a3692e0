"""Fits a model of many labels, in time and memory that do not grow with their number.

A feature has a weight only for the labels that it occurs with most. The weights start as naive
Bayes would have them, and Adagrad then fits a softmax, or in multi-label a sigmoid for each label.
"""

import numpy as np
from scipy.sparse import coo_array, csr_array

from fastcbm import _C
from fastcbm.branches.ngram.branch import NgramBranch, from_bf16, to_bf16
from fastcbm.branches.ngram.problem import Problem
from fastcbm.data.targets import Classes
from fastcbm.text.batch import Batch, Doubles, owners_of

MOST_WEIGHTS, MOST_PER_FEATURE = 6 << 20, 128
# A feature is left out if the labels that it can keep have under this share of its texts.
_LEAST_COVERED = 0.3
_MOST_PER_TERM = 16  # So many weights are read for an average feature of a text.
_TERMS_AT_ONCE = 1 << 23
_MOST_PASSES, _ENOUGH_STEPS = 4, 200_000
_FIRST_SQUARES, _SMOOTHING, _MARGIN = 0.03, 3.0, 3.0
_SOFTMAX_RATE, _SIGMOID_RATE = 1.0, 2.0
_SIGMOID_BIAS = -5.0  # A label's own share would do worse, as a rare one then needs large weights.


def fit_many_classes(problem: Problem) -> NgramBranch:
    """Return a branch whose outputs are logits."""
    objective, targets = problem.objective, problem.objective.targets
    assert isinstance(targets, Classes)
    is_softmax, start = objective.task == "classification", _shared_texts(problem, targets.classes)
    start.data = np.log1p(start.data / np.float32(_SMOOTHING))
    if problem.start:
        inherited = _inherited(problem)
        start = _largest(start - start * inherited.astype(bool) + inherited)
    weights = np.column_stack([start.data, np.full(start.nnz, _FIRST_SQUARES)]).astype(np.float32)
    label_weights = objective.class_weights.astype(np.float32)
    bias = np.full(len(label_weights), 0 if is_softmax else _SIGMOID_BIAS, np.float32)

    layout = start.indptr.astype(np.int32), start.indices.astype(np.int32)
    trainer = _C.SparseTrainer(*layout, weights, bias, label_weights, is_softmax, _MARGIN)
    terms, labels, rng = problem.terms, targets.classes, np.random.default_rng(problem.seed)
    data = terms.all.ids, terms.all.offsets, labels.ids, labels.offsets
    row_weights = targets.weights.astype(np.float32)
    first_rate = _SOFTMAX_RATE if is_softmax else _SIGMOID_RATE
    passes = problem.passes(_MOST_PASSES, _ENOUGH_STEPS)
    for rate in np.linspace(first_rate, 0, passes, endpoint=False):
        for rows in terms.visits(rng.permutation(problem.train)):
            trainer.train(*data, row_weights, rows, rate)
    return problem.branch(owners_of(start.indptr), start.indices, to_bf16(weights[:, :1]), bias)


def _shared_texts(problem: Problem, labels: Batch) -> csr_array:
    """Add up the weights of the texts that have a feature and a label, as [features, labels]."""
    shape = len(problem.features.keys), len(problem.objective.priors)
    counts, rows = csr_array(shape, dtype=np.float32), np.sort(problem.train)
    texts, weights = np.zeros(shape[0]), problem.objective.targets.weights.astype(np.float32)
    parts = problem.terms.lengths[rows].cumsum() // _TERMS_AT_ONCE
    for some in np.split(rows, np.flatnonzero(np.diff(parts)) + 1):
        features = _marks(problem.features_in(some), shape[0])
        counts += features.T @ (_marks(labels.take(some), shape[1]) * weights[some, None])
        texts += features.T @ weights[some]
        if counts.nnz > 3 * MOST_WEIGHTS:  # This bounds memory, at the cost of rare pairs only.
            counts = _largest(counts)
    counts = _largest(counts)
    counts.data *= (counts.sum(axis=1) >= _LEAST_COVERED * texts).repeat(np.diff(counts.indptr))
    counts.eliminate_zeros()
    return _largest(counts, texts / max(1, texts.sum()))


def _marks(lists: Batch, width: int) -> csr_array:
    ones = np.ones(len(lists.ids), np.float32)
    return csr_array((ones, lists.ids, lists.offsets.astype(np.int32)), (len(lists), width))


def _largest(matrix: csr_array, shares: Doubles | float = 0) -> csr_array:
    """Keep each row's largest entries, within the limits. `shares` say how often each is read."""
    matrix = csr_array(matrix)
    matrix.sort_indices()
    lengths, most = np.diff(matrix.indptr), MOST_PER_FEATURE
    while most > 1:
        kept = lengths.clip(0, most)
        if kept.sum() <= MOST_WEIGHTS and (kept * shares).sum() <= _MOST_PER_TERM:
            break
        most = most * 3 // 4
    rng = np.random.default_rng(0)
    for row in np.flatnonzero(lengths > most):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        # Ties fall at random, or the first labels would get all the common features.
        sizes = np.abs(values) * rng.uniform(1, 1.01, len(values))
        values[np.argpartition(sizes, -most)[:-most]] = 0
    matrix.eliminate_zeros()
    return matrix


def _inherited(problem: Problem) -> csr_array:
    """Return the weights of `init`, as [our features, our labels]."""
    assert problem.start
    branch, outputs, _ = problem.start
    ours = np.full(len(branch.bias), -1)
    ours[list(outputs.values())] = list(outputs)
    features, labels = problem.inherited_places.repeat(np.diff(branch.starts)), ours[branch.blocks]
    kept = (features >= 0) & (labels >= 0)
    shape = len(problem.features.keys), len(problem.objective.priors)
    values = from_bf16(branch.weights[kept, 0])
    return coo_array((values, (features[kept], labels[kept])), shape).tocsr()
