"""The stage that labels the unlabelled texts, by all that helps on the labelled ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcbm.branches.fitting import FitJob
from fastcbm.data.audit import check_learnable
from fastcbm.data.objective import Objective
from fastcbm.data.validation import interval, validate
from fastcbm.errors import InputError
from fastcbm.nn.ranks import Ranks
from fastcbm.probabilities import to_answers
from fastcbm.progress import Progress
from fastcbm.runtime.blend import Blend
from fastcbm.teachers.classifier import ClassifierTeacher
from fastcbm.teachers.sentence_encoder import SentenceEncoder, is_sentence_encoder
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
from fastcbm.training.labelling.pool import MOST_TEXTS
from fastcbm.training.labelling.vectors import Embed, encoder_vectors, in_parts
from fastcbm.training.plan import Plan
from fastcbm.training.reading import AGAINST_GUESSES, AGAINST_TEACHER, Checked, Guessed, Rows

LEAST_TEXTS, LEAST_PER_LABELLED = 100, 0.25  # Fewer unlabelled texts add only noise and time.
# From so many labelled rows on, a tenth can judge the last model, and fine-tuning a teacher pays.
LEAST_TO_HOLD_OUT = 1000
# A classifier is sure of nearly everything. Softened, its outputs also say which mistakes are near.
TEACHER_TEMPERATURE = 2.0
GUESS_TEMPERATURE = 0.4  # A model that learns surer labels than the guesses can improve on them.
TEACHER_SHARE = 0.5  # This is its share of the target of a training row that has a label too.


@dataclass
class Guessing:
    """The means with which the `pool` of unlabelled texts is added to the `rows`."""

    rows: Rows
    pool: list[str]
    plan: Plan
    teacher: ClassifierTeacher | None
    threads: int
    ranks: Ranks
    rng: np.random.Generator
    progress: Progress

    def __post_init__(self) -> None:
        teacher, targets = self.teacher, self.rows.targets
        self._frozen = bool(
            teacher and not teacher.has_head and is_sentence_encoder(teacher.config)
        )
        self._fits = bool(teacher and teacher.columns_for(targets.task, targets.labels, True))
        if self._frozen and not self.plan.settings.budget:
            self.pool = self.pool[:MOST_TEXTS]

    @property
    def holds_out(self) -> bool:
        """Whether the first model needs one split, whose validation rows no labeller learns."""
        must_tune = bool(self.teacher) and not (self._frozen or self._fits)
        is_large = len(self.rows.corpus) >= LEAST_TO_HOLD_OUT
        return must_tune or (is_large and bool(self.teacher or self._has_enough))

    @property
    def _has_enough(self) -> bool:
        beside_labels = 0 if self.teacher else LEAST_PER_LABELLED * len(self.rows.corpus)
        return len(self.pool) >= max(LEAST_TEXTS, beside_labels)

    def _own_vectors(self) -> Embed | None:
        embed = encoder_vectors(self.plan.labelling_encoder(), self.rows.corpus.rules, self.threads)
        return embed and partial(in_parts, embed, "Encoding the texts", self.progress)

    def _teacher_vectors(self) -> Embed:
        frozen = SentenceEncoder(self.plan.settings.teacher or "", self.ranks.device)
        stage = "Asking the teacher"
        return partial(in_parts, lambda x: frozen.outputs(x)["vectors"], stage, self.progress)

    def without_labels(self) -> Rows:
        """Label the pool by a classifier, or else by the classes' names."""
        rows, teacher = self.rows, self.teacher
        if teacher and teacher.has_head:
            return self._by_classifier(teacher)
        if not (self.plan.is_english or (teacher and self._has_enough)):
            raise InputError(
                "To find classes by their names, the texts need an encoder that knows their "
                f"language. Give {LEAST_TEXTS} `unlabelled` texts or more, and as `teacher` "
                "a model such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
            )
        if not self._has_enough:
            if not self.plan.fine_tunes:
                raise InputError(
                    "From names alone, only a whole pretrained network can learn. Use the default "
                    f"`arch` and `encoder`, or give {LEAST_TEXTS} `unlabelled` texts or more."
                )
            self._say_too_few()
            return replace(rows, guessed=Guessed(["the classes' names"]))
        if not (embed := self._teacher_vectors() if teacher else self._own_vectors()):
            raise InputError('Names need an encoder or a `teacher`, and `encoder="none"` has none.')
        meanings = self.plan.classes.of(rows.targets.labels).meanings or []
        logits = logits_of_names(meanings, embed, self.pool, rows.corpus, self.threads)
        name = (
            f"self-training on {self.plan.teacher_name or 'the encoder'}, from the classes' names"
        )
        return self._added(logits, Guessed([name]))

    def _by_classifier(self, teacher: ClassifierTeacher) -> Rows:
        if not self.pool:
            raise InputError("The unlabelled data is empty: no record has a new text.")
        rows = self.rows
        objective, nothing = Objective(rows.targets, False, np.ones(1), np.ones(1)), rows.train[:0]
        objective = Objective.of(rows.targets, rows.valid, False) if len(rows.valid) else objective
        logits_of = classifier_logits(teacher, rows.corpus, objective, nothing, 0, self.progress)
        logits, guessed = logits_of(self.pool), Guessed([self.plan.teacher_name])
        if len(rows.valid):
            score = validate(objective, logits_of(rows.corpus.starts(rows.valid)), rows.valid)[0]
            guessed = replace(guessed, teacher_score=score)
        return self._added(logits, guessed, temperature=TEACHER_TEMPERATURE)

    def after(self, first: Fit) -> Rows | None:
        """Label the pool by what helps on the `first` model's validation rows, if anything does."""
        job, one_split = first.job, len(first.job.split.folds) == 1
        objective, valid = job.objective, job.split.valid
        # On one split, a classifier also has something to say of the labelled rows.
        classifies = bool(self.teacher) and one_split and (self._fits or self.holds_out)
        if not (self._has_enough or classifies):
            self._say_too_few()
            return None
        labellers, logits_of = [first_model(first, self.pool), *self._probes(job)], None
        if self.teacher and (self._fits or classifies):
            labeller, logits_of = self._classifier(self.teacher, job)
            labellers.append(labeller)
        labellers = [one.calibrated(job) for one in labellers]
        kept, blend = self._helpful(labellers, job)
        softens = classifies and kept[-1] is labellers[-1]
        # A model can also gain from its own guesses, but only one split can show that it did.
        if not (softens or (self._has_enough and (one_split or kept[-1] is not labellers[0]))):
            self._say_unused()
            return None

        held_out = blend.of({one.name: one.part.outputs for one in kept})
        score, thresholds = validate(objective, held_out, valid)
        scores = [validate(objective, x.held_out, valid)[0] for x in labellers if x.is_teacher]
        names, first_score = [one.name for one in kept], first.model.training.valid_score
        guessed = Guessed(names, first_score, max(scores, default=None))
        if not one_split:
            reach, folds = interval(objective, held_out, valid), len(job.split.folds)
            guessed = replace(guessed, cross_validated=Checked(score, reach, len(valid), folds))
            self.rows = replace(self.rows, train=job.split.train, valid=valid[:0])
        if softens and logits_of:
            self._soften(logits_of, objective)
        if not self.pool:
            return replace(self.rows, guessed=guessed)
        logits = blend.of({one.name: as_outputs(one.of_pool()) for one in kept})
        return self._added(logits, guessed, thresholds)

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

    def _probes(self, job: FitJob) -> Iterator[Labeller]:
        if self._has_enough:
            embed = self._own_vectors()
            name = f"self-training on {'the encoder' if embed else 'the words'}"
            yield probe_labeller(name, embed, job, self.pool)
        if self._has_enough and self._frozen:
            name, embed = f"{self.plan.teacher_name}, frozen", self._teacher_vectors()
            yield replace(probe_labeller(name, embed, job, self.pool), is_teacher=True)

    def _classifier(self, teacher: ClassifierTeacher, job: FitJob) -> tuple[Labeller, Embed]:
        train, seed = job.split.folds[0].train, job.settings.seed
        logits_of = classifier_logits(teacher, job.corpus, job.objective, train, seed, job.progress)
        name = self.plan.teacher_name + ", fine-tuned" * (not self._fits)
        held_out = logits_of(job.corpus.starts(job.split.valid))
        return Labeller(name, held_out, partial(logits_of, self.pool), is_teacher=True), logits_of

    def _helpful(self, labellers: list[Labeller], job: FitJob) -> tuple[list[Labeller], Blend]:
        """Drop each labeller but the first, if the others are better without it."""

        def blended(some: list[Labeller]) -> tuple[Blend, float]:
            return fit_blend(job.objective, job.split, [one.part for one in some])

        kept, (blend, loss) = labellers, blended(labellers)
        for labeller in labellers[1:]:
            without, their_loss = blended(others := [x for x in kept if x is not labeller])
            if job.split.shows_better(their_loss, loss):
                kept, blend, loss = others, without, their_loss
                self.progress.report(f"Left out {labeller.name}: it did not help in validation.")
        # A teacher also knows texts that are unlike the labelled ones, so it needs no proof.
        if teachers := [one for one in kept if one.is_teacher]:
            alone, their_loss = blended(teachers)
            if not job.split.shows_better(loss, their_loss):
                return teachers, alone
        return kept, blend

    def _soften(self, logits_of: Embed, objective: Objective) -> None:
        """Mix a classifier's answers into the labels of the training rows."""
        rows, train = self.rows, np.sort(self.rows.train)
        logits = np.concatenate([logits_of(texts) for texts in rows.corpus.texts(train) if texts])
        logits /= TEACHER_TEMPERATURE if objective.task == "classification" else 1
        wanted = TEACHER_SHARE * to_answers(objective.task, logits)
        wanted += (1 - TEACHER_SHARE) * rows.targets.soft(train)
        self.rows = replace(rows, targets=rows.targets.softened(train, wanted))

    def _added(
        self,
        logits: Floats,
        guessed: Guessed,
        thresholds: Sequence[float] = (),
        temperature: float = GUESS_TEMPERATURE,
    ) -> Rows:
        """Add the pool. Where there are no other validation rows, some of its texts serve."""
        first, task = len(self.rows.corpus), self.rows.targets.task
        rows = self.rows.with_answers(self.pool, to_answers(task, logits), self.rng, thresholds)
        if not len(rows.valid):
            judge = AGAINST_GUESSES if first else AGAINST_TEACHER
            rows = replace(rows.with_held_out(first, self.plan, self.rng), judge=judge)
        check_learnable(rows.targets, rows.train, len(rows.train))
        if task == "classification":  # At a temperature, every rare tag would look likely.
            train = rows.train[rows.train >= first]
            wanted = to_answers(task, logits[train - first] / temperature)
            rows = replace(rows, targets=rows.targets.softened(train, wanted))
        return replace(rows, guessed=guessed)

    def _say_too_few(self) -> None:
        if self.pool:
            self.progress.note(
                f"Skipped rows with no label: {len(self.pool):,}. They are too few to learn from."
            )
        elif self.teacher:
            self.progress.note("The teacher has nothing to label. Give `unlabelled` texts too.")

    def _say_unused(self) -> None:
        unused = ["the teacher"] * bool(self.teacher) + ["the unlabelled texts"] * bool(self.pool)
        self.progress.note(f"Left out {' and '.join(unused)}, which did not help in validation.")
