"""Fits the n-gram branch at several costs, of which validation picks one."""

from fastcbm.branches.base import Outputs
from fastcbm.branches.fitting import FitJob, Fitted, HeldOut
from fastcbm.branches.ngram.branch import NgramBranch
from fastcbm.branches.ngram.solver import COSTS, FIXED_COST, fit_ngrams
from fastcbm.config import RunSettings
from fastcbm.data.split import LEAST_TUNING_ROWS
from fastcbm.text.batch import Indices


def fit_ngram_branch(job: FitJob) -> Fitted:
    """Train the n-gram branch of a `job`, and score the held-out rows with it."""
    costs = COSTS if len(job.split.unseen) >= LEAST_TUNING_ROWS else [FIXED_COST]
    by_fold = []
    for number, fold in enumerate(job.split.folds):
        job.progress.stage("Fitting the n-gram branch", number, len(job.split.folds) + 1)
        branches = list(fit_ngrams(job, fold.train, costs))
        by_fold.append([_outputs(job, branch, fold.valid) for branch in branches])
    by_cost = map(Outputs.joined, zip(*by_fold, strict=True))
    held_out = [HeldOut(NgramBranch, outputs, are_margins=True) for outputs in by_cost]
    best = min(range(len(costs)), key=lambda index: job.calibrate(held_out[index]).loss)
    final = validated = branches[best]
    del branches
    if job.split.learns_held_out:
        final = next(fit_ngrams(job, job.split.train, [costs[best]]))
    return Fitted(final, held_out[best], lambda: validated)


def _outputs(job: FitJob, branch: NgramBranch, rows: Indices) -> Outputs:
    scorer = branch.scorer(RunSettings(threads=job.threads))
    outputs = Outputs.joined(list(map(scorer.score, job.corpus.texts(rows))))
    return outputs.take(rows.argsort().argsort())
