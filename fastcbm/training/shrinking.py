"""Finds the most accurate model whose file is within `max_size`."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import cast

from fastcbm import presets
from fastcbm.branches import branches_of
from fastcbm.branches.base import TooLarge
from fastcbm.branches.fitting import FitJob, Fitted
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.start import starting_network
from fastcbm.branches.ngram.branch import NgramBranch
from fastcbm.config import SIZES, Arch
from fastcbm.config.sizes import size_text
from fastcbm.errors import InputError
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import model_bytes
from fastcbm.training.calibration import fit_blend
from fastcbm.training.labelling.labellers import Fit
from fastcbm.training.plan import Plan
from fastcbm.training.reading import Rows

_NGRAM_SHARE = 0.25  # Beside a network, they get this much of the room at most.
_LEAST_FOR_PAPER_SIZE = 8_000_000  # In less, a small network with a wider table does better.
# These bound what a file has beside its weights, and the fewest n-grams, before there is a file.
_HEADER_BYTES, _BYTES_PER_LABEL, _BYTES_PER_TEXT, _SPARE_BYTES = 16_000, 200, 0.2, 1000
_MARGIN, _TRIES = 1.05, 3
_RECORD_BYTES = 64  # The whole model's size and score are recorded last.

Finish = Callable[[FitJob, dict[str, Fitted], Plan], Model]


def check_size(job: FitJob, plan: Plan, rows: Rows) -> None:
    """Raise InputError before any training, if no model of the `job` can be within `max_size`."""
    if not (limit := job.settings.max_bytes):
        return
    labels = job.objective.targets.labels
    least = _HEADER_BYTES + int(_BYTES_PER_TEXT * len(job.corpus))
    least += sum(_BYTES_PER_LABEL + len(ascii(label)) for label in labels)
    least += sum(len(bits) for bits in plan.sketch.filters) // 8
    needs_network = "ngram" not in _archs(plan, rows)
    if needs_network:
        job = replace(job, rng=copy.deepcopy(job.rng))  # A check must not change the model.
        share = 1 - _NGRAM_SHARE * NgramBranch.is_in(plan.arch)
        room = max(1, int(share * (limit - least)))
        try:
            starting_network(_resized(job, plan, room))
        except TooLarge as error:
            least += int((room + error.excess) / share)
    if limit <= least:
        advice = ', or use `arch="ngram"`' * (needs_network and len(rows.corpus) > rows.named)
        raise InputError(
            f"The model cannot be made to fit in {size_text(limit)}. "
            f"Give a `max_size` of over {size_text(least * _MARGIN)}{advice}."
        )


def shrunk(whole: Fit, plan: Plan, finish: Finish) -> Fit:
    """Return the `whole` fit if it is small enough, and else the best of some smaller ones."""
    job, limit = whole.job, whole.job.settings.max_bytes
    if not limit or (size := model_bytes(whole.model)) <= limit:
        return whole
    job.progress.report(f"The model takes {size_text(size)}. Training smaller ones:")
    branches = sum(branch.stored_bytes() for branch in whole.model.branches.values())
    room = limit - max(0, size - branches) - _SPARE_BYTES
    fits = [fit for fit in _smaller(whole, plan, room, finish) if _fits(fit, limit)]
    if not fits:
        raise InputError(f"No smaller model came under {size_text(limit)}. Raise `max_size`.")

    def loss(fit: Fit) -> float:
        return fit_blend(job.objective, job.split, [x.held_out for x in fit.fitted.values()])[1]

    best, score = min(fits, key=loss), whole.model.training.valid_score
    record = replace(best.model.training, whole_bytes=size, whole_score=score)
    return best._replace(model=replace(best.model, training=record))


def _fits(fit: Fit, limit: int) -> bool:
    return model_bytes(fit.model) + _RECORD_BYTES <= limit


def _smaller(whole: Fit, plan: Plan, room: int, finish: Finish) -> Iterator[Fit]:
    for arch in _archs(plan, whole.rows):
        job, left = _with_arch(whole.job, plan, arch), room
        fitted: dict[str, Fitted] = {}
        with suppress(TooLarge):
            for kind in reversed(branches_of(arch)):  # The n-grams can fill any room exactly.
                share = left - (_ngram_room(whole, room) if kind is NetworkBranch else 0)
                one, aim = whole.fitted[kind.name], share
                for _ in range(_TRIES):  # A network's size is known only once it is trained.
                    if one.branch.stored_bytes() <= share:
                        break
                    one = kind.fit(_resized(job, plan, max(1, aim)))
                    aim = int(aim / _MARGIN * min(1, share / one.branch.stored_bytes()))
                fitted, left = {kind.name: one} | fitted, left - one.branch.stored_bytes()
            smaller = replace(plan, arch=arch, settings=job.settings)
            smaller = smaller if presets.has_network(arch) else replace(smaller, encoder=None)
            yield whole._replace(job=job, fitted=fitted, model=finish(job, fitted, smaller))


def _archs(plan: Plan, rows: Rows) -> list[Arch]:
    """List the architectures to try. One that the user named, or that `init` has, stays."""
    is_free = plan.arch == "cbm+ngram" and not (plan.given.arch or plan.init)
    has_texts = len(rows.corpus) > rows.named  # N-grams learn nothing from names alone.
    return [plan.arch, "ngram"] if is_free and has_texts else [plan.arch]


def _with_arch(job: FitJob, plan: Plan, arch: Arch) -> FitJob:
    if arch == job.settings.arch:
        return job
    head = plan.given.head or presets.default_head(
        arch, len(job.objective.priors), job.objective.task
    )
    settings = replace(job.settings, arch=arch, head=head, network=None, embeddings=None)
    return replace(job, settings=settings)


def _ngram_room(whole: Fit, room: int) -> int:
    """Return what the network leaves for the n-grams, if there are any."""
    ngrams = whole.model.branches.get(NgramBranch.name)
    return min(int(_NGRAM_SHARE * room), ngrams.stored_bytes() if ngrams else 0)


def _resized(job: FitJob, plan: Plan, room: int) -> FitJob:
    """Give the `job` its `room`, and a small network where the user chose no size."""
    settings, given = job.settings, plan.given
    is_free = settings.network and not (given.size or given.network or plan.init)
    has_small = not plan.fine_tunes or (plan.encoder and plan.encoder.network_for(SIZES["small"]))
    if is_free and has_small and room < _LEAST_FOR_PAPER_SIZE:
        network = presets.network_of(cast(Arch, settings.arch), SIZES["small"])
        settings = replace(settings, network=network)
    return replace(job, settings=settings, room=room)
