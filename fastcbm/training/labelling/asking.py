"""The stage in which a language model labels texts: first at random, and then in rounds."""

from dataclasses import replace

import numpy as np

from fastcbm.branches.fitting import HeldOut
from fastcbm.branches.probe import (
    Probe,
    RowVectors,
    Vectors,
    cross_validated,
    fit_probe,
    probe_outputs,
)
from fastcbm.data.objective import Objective
from fastcbm.data.split import Fold, Split, stratified_folds
from fastcbm.data.targets import Numbers, Targets
from fastcbm.errors import InputError
from fastcbm.hub import whole_characters
from fastcbm.probabilities import rounded, to_answers
from fastcbm.progress import Progress
from fastcbm.records.batch import Table
from fastcbm.records.labels import parse_number
from fastcbm.records.tables import write_table
from fastcbm.teachers.llm import LanguageModel
from fastcbm.teachers.prompt import Question
from fastcbm.text.batch import Indices
from fastcbm.training.calibration import Part, calibrate
from fastcbm.training.labelling.pool import MOST_TEXTS, TEXT_CHARACTERS
from fastcbm.training.labelling.teacher import check_answers
from fastcbm.training.labelling.vectors import VectorSpace, encoder_vectors
from fastcbm.training.picking import most_useful, uncertainty
from fastcbm.training.plan import Plan
from fastcbm.training.reading import AGAINST_TEACHER, Rows, TrainingData

ROUNDS = 8
RANDOM_SHARE, LEAST_RANDOM, MOST_RANDOM = 0.1, 50, 1000
_HARM_NATS = 3.0  # Answers that were paid for are dropped only on this much evidence.
_JUDGED_ROWS, _KNOWN_CLASS_ROWS = 2000, 3
_PROBE_TEMPERATURE = 2.0  # A probe is too sure of itself before it is calibrated.


def language_model(plan: Plan, targets: Targets) -> LanguageModel:
    """Return the `plan`'s teacher, ready to be asked for these `targets`."""
    settings, classes = plan.settings, plan.classes.of(targets.labels)
    if targets.task == "regression":
        points = list(map(parse_number, plan.classes.labels))
        if len(points) < 2 or not np.isfinite(points).all():
            raise InputError(
                "For a score, `classes` must be the points of its scale, such as 1,2,3."
            )
        numbers = [int(point) if point.is_integer() else point for point in points]
        classes = replace(plan.classes, labels=[*numbers])
    elif len(classes.labels) < 1 + (targets.task == "classification"):
        raise InputError("`classes` must name two classes or more, such as sports,business.")
    question = Question(targets.task, classes.labels, classes.descriptions, settings.prompt)
    return LanguageModel(settings.teacher or "", settings.teacher_url or "", question)


class _Picker:
    """Knows the vectors of the `pool` and of some labelled `rows`, and learns as answers come."""

    def __init__(
        self, rows: Rows, pool: list[str], plan: Plan, threads: int, progress: Progress
    ) -> None:
        labelled = np.sort(rows.train[:_JUDGED_ROWS])
        embed = encoder_vectors(plan.labeller, rows.corpus.rules, threads, progress)
        texts = [*rows.corpus.starts(labelled, TEXT_CHARACTERS), *pool]
        meanings = plan.classes.of(rows.targets.labels).meanings
        space = VectorSpace(texts, embed, meanings, rows.corpus.rules, threads)
        self._names = space.names
        self._own = RowVectors(labelled, space.values[: len(labelled)])
        self._x, self._targets = space.values[len(labelled) :], rows.targets
        strata, digests = rows.targets.strata()[labelled], rows.corpus.digests[labelled]
        folds = stratified_folds(strata, digests, np.random.default_rng(0)) if len(labelled) else []
        self._folds = [Fold(labelled[fold.train], labelled[fold.valid]) for fold in folds]

    def learn(self, places: Indices, answers: Vectors) -> None:
        """Take all the usable `answers` so far, which are for these `places` of the pool."""
        places, answers = places[-MOST_TEXTS:], answers[-MOST_TEXTS:]
        self._answered = len(self._targets.weights) + np.arange(len(places))
        rows = np.append(self._own.rows, self._answered)
        self._vectors = RowVectors(rows, np.vstack([self._own.values, self._x[places]]))
        self._objective = Objective.of(self._targets.with_answers(answers), rows, False)

    def answers_harm(self) -> bool:
        """Tell whether the user's own rows are predicted worse with the answers than without."""
        targets = self._targets
        # The answers rightly take some probability for classes that those rows happen to lack.
        lacking = (targets.label_counts(self._own.rows) == 0) & (targets.task == "classification")
        if not self._folds or (targets.task == "classification" and np.sum(~lacking) < 2):
            return False
        objective, validated = self._objective, sum(len(fold.valid) for fold in self._folds)
        split = Split(self._own.rows, self._folds, np.arange(validated))

        def loss(more: Indices) -> float:
            def fit(train: Indices) -> Probe:
                return fit_probe(self._vectors, objective, np.append(train, more), self._names)

            outputs = cross_validated(fit, self._vectors, objective, split)
            outputs.values[:, np.flatnonzero(lacking)] = outputs.values.min() - 30
            return calibrate(objective, split, HeldOut(Part("probe"), outputs, False)).loss

        return split.shows_better(loss(self._answered[:0]), loss(self._answered), _HARM_NATS)

    def pick(self, free: Indices, count: int) -> Indices:
        """Return those of the `free` places of the pool that would teach the most."""
        objective, x = self._objective, self._x[free]
        if objective.task == "classification":  # A class that has no answer yet must be found too.
            objective = replace(objective, priors=np.full_like(objective.priors, 0.5))
        probe = fit_probe(self._vectors, objective, self._vectors.rows, self._names)
        logits = probe_outputs(probe, x, objective).values / _PROBE_TEMPERATURE
        rows, answers = self._vectors.rows, to_answers(objective.task, logits)
        # A class with next to no answers is too little known for doubt to lead there.
        counts = objective.targets.label_counts(rows)
        scarce = counts.argsort(kind="stable")[: np.count_nonzero(counts < _KNOWN_CLASS_ROWS)]
        sought = np.unique(answers[:, scarce[: count // 2]].argmax(axis=0))
        known = np.vstack([self._vectors.values, x[sought]])
        doubts = uncertainty(objective, rows, answers)
        return free[np.append(sought, most_useful(x, doubts, known, count - len(sought)))]


def asked(
    rows: Rows,
    pool: list[str],
    teacher: LanguageModel,
    plan: Plan,
    sources: TrainingData,
    threads: int,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Rows, list[str]]:
    """Add the texts that the `teacher` labels to the `rows`. Return those, and the pool's rest."""
    if not pool:
        raise InputError(
            "The teacher has nothing to label. Give `unlabelled` texts, or blank rows."
        )
    budget = min(plan.settings.questions, len(pool))
    random = min(MOST_RANDOM, max(LEAST_RANDOM, round(RANDOM_SHARE * budget)), -(-budget // 3))
    places: Indices = np.zeros(0, np.int64)
    picker, harms = None, False
    answers: Vectors = np.zeros((0, max(1, len(rows.targets.labels))))
    offset = rows.targets.offset if isinstance(rows.targets, Numbers) else 0
    ends = np.linspace(random, budget, ROUNDS + 1).round().astype(int).tolist()
    for end in sorted(set(ends)):
        free, count = np.setdiff1d(np.arange(len(pool)), places), end - len(places)
        picked = picker.pick(free, count) if picker and budget < len(pool) else free[:0]
        picked = np.append(picked, np.setdiff1d(free, picked)[: count - len(picked)])
        given = teacher.answers([pool[at] for at in picked], progress, len(places), budget)
        places, answers = np.append(places, picked), np.vstack([answers, given])
        usable = ~np.isnan(answers.sum(axis=1))
        if usable.any():
            picker = picker or _Picker(rows, pool, plan, threads, progress)
            picker.learn(places[usable], answers[usable] - offset)
            if harms := picker.answers_harm():
                break

    progress.report(_cost(teacher, len(places)))
    if not usable.any():
        raise InputError(f"{teacher.source} gave no usable answer.")
    if not usable.all():
        progress.note(
            f"Answers of the teacher that were left out as unusable: {(~usable).sum():,}."
        )
    texts = [pool[at] for at in places[usable]]
    if sources.save_labels:
        write_table(sources.save_labels, _table(texts, answers[usable], rows.targets, sources))
    if harms:
        progress.note("Left out the teacher's answers, which did not agree with your own labels.")
        return rows, pool

    first, aside = len(rows.corpus), np.count_nonzero(usable[:random])
    own_classes = np.count_nonzero(rows.targets.label_counts(rows.train))
    rows = rows.with_answers(texts, answers[usable] - offset, rng)
    rows = replace(rows, answered=len(texts))
    # The random answers validate, unless the user's own labels give more rows and every class.
    covers = own_classes == np.count_nonzero(rows.targets.label_counts(rows.train))
    if not rows.valid_given and len(rows.valid) * covers < aside < len(texts):
        valid = first + np.arange(aside)
        train = rng.permutation(np.setdiff1d(np.arange(len(rows.corpus)), valid))
        rows = replace(rows, train=train, valid=valid, judge=AGAINST_TEACHER)
    check_answers(rows)
    return rows, [pool[at] for at in np.setdiff1d(np.arange(len(pool)), places)]


def _table(texts: list[str], answers: Vectors, targets: Targets, sources: TrainingData) -> Table:
    """List the answers under the names that the run's own fields have, so that it reads them."""
    header = [
        fields[0] if len(fields) == 1 and not fields[0].isdecimal() else usual
        for fields, usual in ((sources.text_fields, "text"), (sources.label_fields, "label"))
    ]
    texts, labels = list(map(whole_characters, texts)), np.array(targets.labels, object)
    if targets.task == "regression":
        return Table(header, list(zip(texts, rounded(answers[:, 0]).tolist(), strict=True)))
    if targets.task == "multi-label":
        given, scores = [labels[row > 0.5].tolist() for row in answers], np.abs(answers - 0.5) + 0.5
    else:
        given, scores = (
            labels[answers.argmax(axis=1)].tolist(),
            answers.max(axis=1)[:, None].astype(float),
        )
    cells = zip(texts, given, rounded(scores.min(axis=1)).tolist(), strict=True)
    return Table([*header, "teacher_score"], list(cells))


def _cost(teacher: LanguageModel, texts: int) -> str:
    cached = f", and {teacher.cached:,} answers came from the cache" * bool(teacher.cached)
    spent = f"{teacher.requests:,} requests and {teacher.tokens:,} tokens"
    return f"Asked {teacher.source} about {texts:,} texts. That took {spent}{cached}."
