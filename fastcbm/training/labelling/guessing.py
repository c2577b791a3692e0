"""The stage that labels the unlabelled texts, by all that helps on the labelled ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcbm.branches.fitting import FitJob
from fastcbm.data.objective import Objective
from fastcbm.data.validation import interval, validate
from fastcbm.errors import InputError
from fastcbm.nn.ranks import Ranks
from fastcbm.probabilities import to_answers
from fastcbm.progress import Progress
from fastcbm.records.labels import label_name
from fastcbm.runtime.blend import Blend
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.teachers.sentence_encoder import SentenceEncoder
from fastcbm.text.batch import Floats
from fastcbm.training.calibration import fit_blend
from fastcbm.training.labelling.labellers import (
    Fit,
    Labeller,
    as_outputs,
    classifier_logits,
    first_model,
    logits_of_names,
    probe_labeller,
)
from fastcbm.training.labelling.teacher import check_answers, is_frozen
from fastcbm.training.labelling.vectors import Embed, encoder_vectors, in_parts
from fastcbm.training.plan import Plan
from fastcbm.training.reading import (
    AGAINST_GUESSES,
    AGAINST_TEACHER,
    Checked,
    Guessed,
    Rows,
    with_names,
)

LEAST_TEXTS, LEAST_PER_LABELLED = 100, 0.25  # Fewer unlabelled texts add only noise and time.
# From so many labelled rows on, a tenth can judge the last model, and fine-tuning a teacher pays.
LEAST_TO_HOLD_OUT = 1000
# With this many rows a class, a few classes that have none are just rare.
_AMPLE_ROWS, _FEW_CLASSES = 20, 0.1
_WEAK_NATS = 5.0  # A labeller is weak if its validation loss is so far above the first model's.
# A classifier is sure of nearly everything. Softened, its outputs also say which mistakes are near.
TEACHER_TEMPERATURE = 2.0
GUESS_TEMPERATURE = 0.4  # A model that learns surer labels than a probe's can improve on them.
TEACHER_SHARE = 0.5  # This is its share of the target of a training row that has a label too.


@dataclass
class Guessing:
    """The means with which the `pool` of unlabelled texts is added to a run's rows."""

    rows: Rows
    """These are the rows that have a label from the user, or from a language model."""
    pool: list[str]
    plan: Plan
    teacher: ClassifierTeacher | None
    threads: int
    ranks: Ranks
    rng: np.random.Generator
    progress: Progress

    def __post_init__(self) -> None:
        rows, teacher, targets = self.rows, self.teacher, self.rows.targets
        self._labelled = len(rows.train) + len(rows.valid) * (not rows.valid_given)
        self._least = max(LEAST_TEXTS, 0 if teacher else int(LEAST_PER_LABELLED * self._labelled))
        self._has_enough = len(self.pool) >= self._least
        self._fits = bool(teacher and teacher.columns_for(targets.task, targets.labels, True))
        self._lacking = np.flatnonzero(targets.label_counts(rows.train) == 0)

    @property
    def trusts_labels(self) -> bool:
        """Whether a first model can be trained and validated, or else would miss some classes."""
        plan, classes = self.plan, len(self.rows.targets.labels)
        is_listed = plan.classes.labels and self.rows.targets.task == "classification"
        if not (is_listed and len(self._lacking)) or self.rows.answered or plan.init:
            return self._labelled > 0
        are_few = len(self._lacking) < _FEW_CLASSES * classes
        return are_few and self._labelled >= _AMPLE_ROWS * classes

    @property
    def holds_out(self) -> bool:
        """Whether the first model needs one split, whose validation rows no labeller learns."""
        is_large = self._labelled >= LEAST_TO_HOLD_OUT
        return self._tunes or (is_large and bool(self.teacher or self._has_enough))

    @property
    def _tunes(self) -> bool:
        is_large = self._labelled >= LEAST_TO_HOLD_OUT
        return bool(self.teacher) and not self._fits and (is_large or not is_frozen(self.teacher))

    def _own_vectors(self) -> Embed | None:
        encoder, rules = self.plan.labeller, self.rows.corpus.rules
        return encoder_vectors(encoder, rules, self.threads, self.progress)

    def _teacher_vectors(self) -> Embed:
        frozen = SentenceEncoder(self.plan.settings.teacher or "", self.ranks.device)
        stage = "Asking the teacher"
        return partial(in_parts, lambda x: frozen.outputs(x)["vectors"], stage, self.progress)

    def without_first_model(self, rows: Rows) -> Rows:
        """Label the pool by a classifier, or else by the classes' names and any labels."""
        if self._labelled:
            rows = self._unvalidated(rows)
        if self.teacher and self.teacher.has_head and (self._fits or not self._labelled):
            return self._by_classifier(rows, self.teacher)
        uses_teacher = is_frozen(self.teacher) and self._has_enough
        if not (self.plan.is_english or self.plan.labeller or uses_teacher):
            raise InputError(
                "To find classes by their names, the texts need an encoder that knows their "
                "language. Let fastcbm download the multilingual model, or give one as `teacher` "
                f"with {LEAST_TEXTS} `unlabelled` texts or more."
            )
        known, rows = rows.train, with_names(rows, self.plan, self.rng)
        if len(self.pool) < LEAST_TEXTS:
            if not self.plan.fine_tunes:
                raise InputError(
                    "From names alone, only a whole pretrained network can learn. Use the default "
                    f"`arch`, `head` and `encoder`, or give {LEAST_TEXTS} `unlabelled` texts."
                )
            self._say_too_few()
            return replace(rows, guessed=Guessed(["the classes' names"]))
        if not (embed := self._teacher_vectors() if uses_teacher else self._own_vectors()):
            raise InputError('Names need an encoder or a `teacher`, and `encoder="none"` has none.')
        meanings = self.plan.classes.of(rows.targets.labels).meanings or []
        logits = logits_of_names(meanings, embed, self.pool, rows, known, self.threads)
        source = self.plan.teacher_name if uses_teacher else "the encoder"
        name = f"self-training on {source}, from the classes' names"
        return self._added(rows, logits, Guessed([name], by_teacher=uses_teacher))

    def _unvalidated(self, rows: Rows) -> Rows:
        """Put the held-out rows back, since a score that leaves out classes would mislead."""
        labels = rows.targets.labels
        meanings = self.plan.classes.of(labels).meanings or [[]] * len(labels)
        names = ", ".join(f'"{label_name(labels[index])}"' for index in self._lacking[:10])
        can_find = self._fits or all(meanings[index] for index in self._lacking)
        if len(self.pool) < LEAST_TEXTS or not can_find:
            raise InputError(
                f"No row has the label {names}. Label some, or leave that out of `classes`. With "
                f"{LEAST_TEXTS} `unlabelled` texts, a name in words or a description will do."
            )
        if rows.valid_given:
            return rows
        self.progress.note(f"No row has the label {names}, so the labels cannot score the model.")
        return replace(rows, train=np.append(rows.train, rows.valid), valid=rows.valid[:0])

    def _by_classifier(self, rows: Rows, teacher: ClassifierTeacher) -> Rows:
        if not self.pool:
            raise InputError("The unlabelled data is empty: no record has a new text.")
        logits_of = classifier_logits(teacher, rows.targets, None, self.progress)
        guessed = Guessed([self.plan.teacher_name], by_teacher=True)
        if len(rows.valid):
            objective = Objective.of(rows.targets, rows.valid, False)
            score = validate(objective, logits_of(rows.corpus.starts(rows.valid)), rows.valid)[0]
            guessed = replace(guessed, teacher_score=score)
        return self._added(rows, logits_of(self.pool), guessed, temperature=TEACHER_TEMPERATURE)

    def after(self, first: Fit, rows: Rows) -> Rows | None:
        """Label the pool by what helps on the `first` model's validation rows, if anything does."""
        job, one_split = first.job, len(first.job.split.folds) == 1
        classifies = self._fits or self._tunes
        # On one split, a classifier also has something to say of the labelled rows.
        if not (self._has_enough or (classifies and one_split)):
            self._say_too_few()
            return None
        labellers = [first_model(first, self.pool), *self._others(job, classifies)]
        labellers = [one.calibrated(job) for one in labellers]
        kept, blend = self._helpful(labellers, job)
        classifier = kept[-1].of_texts if one_split else None
        # A model can also gain from its own guesses, but only one split can show that it did.
        if not (classifier or (self._has_enough and (one_split or kept[-1] is not labellers[0]))):
            self._say_unused()
            return None

        held_out = blend.of({one.name: one.part.outputs for one in kept})
        guessed = _guessed(first, labellers, kept, held_out)
        rows = replace(rows, guessed=guessed, spread=job.objective.spread)
        if not one_split:
            rows = replace(rows, train=job.split.train, valid=rows.valid[:0])
        if classifier:
            rows = _softened(rows, classifier)
        if not self.pool:
            return rows
        logits = blend.of({one.name: as_outputs(one.of_pool()) for one in kept})
        thresholds = validate(job.objective, held_out, job.split.valid)[1]
        temperature = 1 if kept[-1].of_texts else GUESS_TEMPERATURE
        return self._added(rows, logits, guessed, thresholds, temperature)

    def better(self, first: Fit, last: Fit) -> Fit:
        """Return the `last` model, unless validation on the same rows speaks for the `first`."""
        split = first.job.split
        if np.array_equal(split.valid, last.job.split.valid):
            first_loss, last_loss = (
                fit_blend(first.job.objective, split, [first_model(one, []).part])[1]
                for one in (first, last)
            )
            if split.shows_better(first_loss, last_loss):
                self._say_unused()
                return first
        return last

    def _others(self, job: FitJob, classifies: bool) -> Iterator[Labeller]:
        teacher, name = self.teacher, self.plan.teacher_name
        if self._has_enough:
            embed = self._own_vectors()
            source = "the encoder" if embed else "the words"
            yield probe_labeller(f"self-training on {source}", embed, job, self.pool)
        if self._has_enough and is_frozen(teacher):
            frozen = probe_labeller(f"{name}, frozen", self._teacher_vectors(), job, self.pool)
            yield replace(frozen, is_teacher=True)
        if teacher and classifies:
            logits_of = classifier_logits(teacher, job.objective.targets, job, self.progress)
            held_out = logits_of(job.corpus.starts(job.split.valid))
            name += ", fine-tuned" * self._tunes
            yield Labeller(name, held_out, partial(logits_of, self.pool), True, logits_of)

    def _helpful(self, labellers: list[Labeller], job: FitJob) -> tuple[list[Labeller], Blend]:
        """Drop a labeller that does harm, and a weak one that does not show that it helps."""

        def blended(some: list[Labeller]) -> tuple[Blend, float]:
            return fit_blend(job.objective, job.split, [one.part for one in some])

        kept, (blend, loss) = labellers, blended(labellers)
        first_loss = blended(labellers[:1])[1]
        for labeller in labellers[1:]:
            is_weak = job.split.shows_better(first_loss, blended([labeller])[1], _WEAK_NATS)
            without, their_loss = blended(others := [x for x in kept if x is not labeller])
            if job.split.shows_better(their_loss, loss, 0 if is_weak else 1):
                kept, blend, loss = others, without, their_loss
                say = self.progress.note if labeller.is_teacher else self.progress.report
                say(f"Left out {labeller.name}: it did not help in validation.")
        # A teacher also knows texts that are unlike the labelled ones, so it needs no proof.
        if teachers := [one for one in kept if one.is_teacher]:
            alone, their_loss = blended(teachers)
            if not job.split.shows_better(loss, their_loss):
                return teachers, alone
        return kept, blend

    def _added(
        self,
        rows: Rows,
        logits: Floats,
        guessed: Guessed,
        thresholds: Sequence[float] = (),
        temperature: float = GUESS_TEMPERATURE,
    ) -> Rows:
        """Add the pool. Where there are no other validation rows, some of its texts serve."""
        first, task = len(rows.corpus), rows.targets.task
        rows = rows.with_answers(self.pool, to_answers(task, logits), self.rng, thresholds)
        if not len(rows.valid):
            judge = AGAINST_GUESSES if first else AGAINST_TEACHER
            rows = replace(rows.with_held_out(first, self.plan, self.rng), judge=judge)
        check_answers(rows)
        if task == "classification":  # At a temperature, every rare tag would look likely.
            train = rows.train[rows.train >= first]
            wanted = to_answers(task, logits[train - first] / temperature)
            rows = replace(rows, targets=rows.targets.softened(train, wanted))
        return replace(rows, guessed=guessed)

    def _say_too_few(self) -> None:
        settings = self.plan.settings
        if self.pool:
            self.progress.note(
                f"Skipped rows with no label: {len(self.pool):,}. They are too few to learn from. "
                f"That takes {self._least:,}, within the `budget`."
            )
        elif (settings.teacher or settings.budget) and not settings.teacher_url:
            unused = "teacher" if settings.teacher else "budget"
            self.progress.note(f"`{unused}` has no effect, since there are no unlabelled texts.")

    def _say_unused(self) -> None:
        unused = ["the teacher"] * bool(self.teacher) + ["the unlabelled texts"] * bool(self.pool)
        self.progress.note(f"Left out {' and '.join(unused)}, which did not help in validation.")


def _guessed(
    first: Fit, labellers: list[Labeller], kept: list[Labeller], held_out: Floats
) -> Guessed:
    """Record the labellers that were `kept`, and the scores. `held_out` is their blend's logits."""
    objective, split = first.job.objective, first.job.split
    guessed = Guessed([one.name for one in kept], any(one.is_teacher for one in kept))
    if not len(split.unseen):
        return guessed
    scores = [validate(objective, x.held_out, split.valid)[0] for x in labellers if x.is_teacher]
    first_score = first.model.training.valid_score
    guessed = replace(guessed, first_score=first_score, teacher_score=max(scores, default=None))
    if len(split.folds) == 1:
        return guessed
    score = validate(objective, held_out, split.valid)[0]
    reach = interval(objective, held_out, split.valid)
    return replace(guessed, checked=Checked(score, reach, len(split.valid), len(split.folds)))


def _softened(rows: Rows, classifier: Embed) -> Rows:
    """Mix a `classifier`'s answers into the labels of the training rows."""
    train, task = np.sort(rows.train), rows.targets.task
    logits = np.concatenate([classifier(texts) for texts in rows.corpus.texts(train) if texts])
    logits /= TEACHER_TEMPERATURE if task == "classification" else 1
    wanted = TEACHER_SHARE * to_answers(task, logits)
    wanted += (1 - TEACHER_SHARE) * rows.targets.soft(train)
    return replace(rows, targets=rows.targets.softened(train, wanted))
