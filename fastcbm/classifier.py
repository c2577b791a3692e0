"""The Python API."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.encoder import SHIPPED_NAME
from fastcbm.columns import examples, items, matrix_width, text_batches, weighted
from fastcbm.config import RunSettings, TrainSettings
from fastcbm.config.option import Settings, takes
from fastcbm.errors import InputError
from fastcbm.estimator import Estimator, not_fitted_error
from fastcbm.presets import default_head
from fastcbm.progress import ClassOverview, Warner
from fastcbm.records.labels import Example
from fastcbm.records.tables import check_table
from fastcbm.records.texts import clean_text
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model, save_model
from fastcbm.runtime.scores import Scores

Keywords = ParamSpec("Keywords")
Column = Iterable[object]
StrPath = str | os.PathLike[str]
_running_values = attrgetter(*(setting.name for setting in fields(RunSettings)))

# An estimator takes any values and lets them change, which frozen settings do not. So it copies
# their fields at run time, and inherits them only for editors and type checkers.
if TYPE_CHECKING:
    from fastcbm.jobs.predictions import Explainer

    @dataclass(frozen=True, kw_only=True)
    class _Parameters(RunSettings, TrainSettings):
        embeddings: StrPath | None = None  # type: ignore[assignment]
        init: StrPath | None = None  # type: ignore[assignment]
        teacher: StrPath | None = None  # type: ignore[assignment]
        prompt: StrPath | None = None  # type: ignore[assignment]
        classes: StrPath | Iterable[object] = ()  # type: ignore[assignment]
        stop_words: StrPath | Sequence[str] = ()  # type: ignore[assignment]

else:
    _FIELDS = [
        (setting.name, setting.type, field(default=setting.default))
        for setting in fields(TrainSettings) + fields(RunSettings)
    ]
    _Parameters = make_dataclass("_Parameters", _FIELDS, kw_only=True, eq=False, repr=False)


@takes(TrainSettings, RunSettings)
class Classifier(Estimator, _Parameters):
    """A text classifier, and a scikit-learn estimator. `fit` checks its parameters.

    Parameters
    ----------
    {options}

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    overview_ : list of ClassOverview
        After a fit without labels, each class's `label`, its `share` of the texts, and typical
        `texts`. It is never saved or pickled.

    Examples
    --------
    >>> texts, labels = ["Refund me.", "It is late."] * 5, ["billing", "delivery"] * 5
    >>> Classifier(arch="ngram").fit(texts, labels).predict(["So late!"]).tolist()
    ['delivery']
    """

    overview_: Sequence[ClassOverview] = ()
    _model: Model | None = None
    _running: tuple[object, Engine] | None = None
    _explainer: "Explainer | None" = None
    _width = 0
    """The columns of the 0/1 matrix that the labels came as, if they did. Answers then do too."""

    def fit(
        self,
        X: Column | None = None,
        y: Column | None = None,
        sample_weight: Iterable[float] | None = None,
        *,
        valid: tuple[Column, Column] | None = None,
        unlabelled: Column | None = None,
        save_labels: StrPath | None = None,
        texts: Column | None = None,
        labels: Column | None = None,
    ) -> Self:
        """Train a new model. A row whose label is None is an unlabelled text.

        Parameters
        ----------
        X : iterable of str
            The texts: a list, an iterator, or one column of numpy, pandas or Arrow. With
            `classes`, there may be none.
        y : iterable, optional
            A label for each text. In multi-label it is a list, or `y` is a matrix of 0 and 1. In
            regression it is a number. It may be probabilities: dicts, or a matrix or DataFrame of
            fractions. Without `y`, `classes` or the `teacher` give the labels.
        sample_weight : iterable of float, optional
            How much each text counts. No weight may be negative.
        valid : (texts, labels), optional
            The validation set. It is never learnt. By default the texts themselves are split.
        unlabelled : iterable of str, optional
            More texts, which have no labels.
        save_labels : str or path, optional
            A new file for the texts that the teacher at `teacher_url` labels.
        texts, labels : iterable, optional
            Other names for `X` and `y`.

        Returns
        -------
        Classifier
            This classifier. What training finds in the data comes as a `UserWarning`.
        """
        settings, running = self._settings(TrainSettings), self._settings(RunSettings)
        labels = _either("`y` or `labels`", y, labels)
        if (
            X is None
            and texts is None
            and labels is None
            and (settings.classes or unlabelled is not None)
        ):
            texts, unlabelled = () if unlabelled is None else unlabelled, None
        texts = _texts(X, texts)
        if saved := Path(save_labels) if save_labels else None:
            settings.check_has_answers()
            if saved.exists():
                raise InputError(f"{saved} exists. Remove it, or give `save_labels` another file.")
            check_table(saved, overwrite=False)
        if not (valid is None or (isinstance(valid, tuple | list) and len(valid) == 2)):
            raise InputError("`valid` must be a pair: (texts, labels).")
        rows: Iterable[Example] | None = None if labels is None else examples(texts, labels)
        if sample_weight is not None:
            if labels is None:
                raise InputError("`sample_weight` weights labelled texts, and there are no labels.")
            rows = weighted(examples(texts, labels), sample_weight)
        parts = [] if unlabelled is None else [items(unlabelled, "unlabelled")]
        parts += [items(texts, "texts")] if labels is None else []

        from fastcbm.training.reading import TrainingData
        from fastcbm.training.run import train

        held_out = examples(*valid) if valid else None
        others = map(clean_text, chain(*parts)) if parts else None
        data, progress = TrainingData(rows, held_out, others, save_labels=saved), Warner()
        self._adopt(train(data, settings, running, progress), matrix_width(labels))
        self.overview_ = progress.classes
        return self

    def predict(self, X: Column | None = None, *, texts: Column | None = None) -> NDArray[Any]:
        """Return each text's likeliest label.

        Parameters
        ----------
        X : iterable of str
            The texts: a list, an iterator, or one column of numpy, pandas or Arrow.
        texts : iterable of str, optional
            Another name for `X`.

        Returns
        -------
        ndarray
            The labels, of the type that they had in `fit`. In multi-label each is a list, or a row
            of 0 and 1 if `fit` was given a matrix. In regression each is a number.
        """
        parts = list(map(self._decide, self._scores(_texts(X, texts))))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_proba(
        self, X: Column | None = None, *, texts: Column | None = None
    ) -> NDArray[np.float32]:
        """Return each label's probability for each text.

        Parameters
        ----------
        X : iterable of str
            The texts: a list, an iterator, or one column of numpy, pandas or Arrow.
        texts : iterable of str, optional
            Another name for `X`.

        Returns
        -------
        ndarray of shape (texts, classes)
            The columns follow `classes_`. An empty text gets the training set's class shares.
        """
        if self.model.task == "regression":
            raise InputError("A regression model has no probabilities. Call predict.")
        chances = np.concatenate([scores.values() for scores in self._scores(_texts(X, texts))])
        return self._as_matrix(chances) if self._width else chances

    def predict_iter(
        self, X: Column | None = None, *, texts: Column | None = None
    ) -> Iterator[Any]:
        """Yield the answers of `predict` one by one, in constant memory.

        Parameters
        ----------
        X : iterable of str
            The texts: a list, an iterator, or one column of numpy, pandas or Arrow.
        texts : iterable of str, optional
            Another name for `X`.

        Returns
        -------
        iterator
            It reads one text before its first answer, and later up to 4,096 ahead.
        """
        for scores in map(self.engine.score, text_batches(_texts(X, texts), first=1)):
            yield from self._decide(scores).tolist()

    def explain(
        self, X: Column | None = None, *, texts: Column | None = None
    ) -> list[dict[str, Any]]:
        """Return each text's answer, with the spans of the text that drove it.

        Parameters
        ----------
        X : iterable of str
            The texts: a list, an iterator, or one column of numpy, pandas or Arrow.
        texts : iterable of str, optional
            Another name for `X`.

        Returns
        -------
        list of dict
            Each has `label`, `score` and `spans`, which are None for an empty text.
        """
        from fastcbm.jobs.predictions import Explainer

        engine, batches = self.engine, text_batches(_texts(X, texts))
        self._explainer = explainer = self._explainer or Explainer(self.model)
        return [answer for batch in batches for answer in explainer.answers(engine, batch)]

    def score(
        self,
        X: Column | None = None,
        y: Column | None = None,
        sample_weight: Iterable[float] | None = None,
        *,
        texts: Column | None = None,
        labels: Column | None = None,
    ) -> float:
        """Return the accuracy, or in regression R². Rows without a label are skipped.

        Parameters
        ----------
        X : iterable of str
            The texts: a list, an iterator, or one column of numpy, pandas or Arrow.
        y : iterable
            The true labels, as in `fit`. In multi-label, all of a text's must be right.
        sample_weight : iterable of float, optional
            How much each text counts.
        texts, labels : iterable, optional
            Other names for `X` and `y`.
        """
        from fastcbm.evaluation.metrics import evaluate, in_batches

        if (labels := _either("`y` or `labels`", y, labels)) is None:
            raise InputError("score needs the true labels, as `y`.")
        pairs = list(examples(_texts(X, texts), labels))
        unweighted = ((*pair, 1.0) for pair in pairs)
        rows = unweighted if sample_weight is None else weighted(pairs, sample_weight)
        weights = np.array([weight for _, target, weight in rows if target is not None])
        regression, errors, true = self.model.task == "regression", [], []

        def watch(batch: Any) -> None:
            if regression:
                true.extend(batch.targets)
                errors.append((batch.scores.values()[:, 0] - np.array(batch.targets)) ** 2)
            else:
                wrong = [batch.given[0][~batch.right], batch.true[0][~batch.found]]
                errors.append(np.isin(np.arange(len(batch.texts)), np.concatenate(wrong)))

        evaluate(self.engine, in_batches([p[0] for p in pairs], [p[1] for p in pairs]), watch)
        if not weights.any():
            raise InputError("`sample_weight` is 0 for every text that has a label.")
        if not regression:
            return float(np.average(~np.concatenate(errors), weights=weights))
        variance = np.cov(true, aweights=weights, ddof=0)
        error = np.average(np.concatenate(errors), weights=weights)
        return float(1 - error / variance) if np.ptp(np.array(true)[weights > 0]) else 0.0

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write the model as one file, which appears only once it is whole.

        Parameters
        ----------
        path : str or path
            The file. By convention its name ends in `.fcbm`.
        overwrite : bool, default=False
            Whether an existing file may be replaced.
        """
        if os.path.isfile(path) and not overwrite:
            raise InputError(
                f"{path} exists. Replace it with `overwrite=True`, or name another file."
            )
        save_model(self.model, path, overwrite)

    @property
    def model(self) -> Model:
        """The trained model, as `export_onnx` and `classify_on_ray` take it."""
        if self._model is None:
            error = not_fitted_error()
            raise error("This Classifier has no model yet. Call fit, or use fastcbm.load.")
        return self._model

    @property
    def engine(self) -> Engine:
        """The model made ready to score, as `classify_files` and `evaluate` take it."""
        key = _running_values(self)
        if self._running is None or self._running[0] != key:
            self._running = key, Engine(self.model, self._settings(RunSettings))
        return self._running[1]

    def _settings[Group: Settings](self, group: type[Group]) -> Group:
        return group(**{setting.name: getattr(self, setting.name) for setting in fields(group)})

    def _adopt(self, model: Model, width: int = 0) -> Self:
        self._width = width
        self._model, self._running, self._explainer = model, None, None
        # numpy would pad strings, and make one type of several.
        typed, kinds = np.array(model.labels), set(map(type, model.labels))
        exact = kinds != {str} and len(kinds) == 1 and kinds == set(map(type, typed.tolist()))
        labels = typed if exact else np.array(model.labels, object)
        self.classes_ = np.arange(width) if width else labels
        return self

    def _decide(self, scores: Scores) -> NDArray[Any]:
        if scores.model.task == "classification":
            return self.classes_.take(scores.logits.argmax(1))
        if scores.model.task == "regression":
            return scores.values()[:, 0]
        if self._width:
            return self._as_matrix(scores.given().astype(np.int64))
        ranked = scores.ranked(scores.given())
        return np.fromiter((self.classes_[chosen].tolist() for chosen in ranked), object)

    def _as_matrix(self, values: NDArray[Any]) -> NDArray[Any]:
        """Spread `values` over the labels' columns. One that was 0 throughout is no label."""
        matrix = np.zeros((len(values), self._width), values.dtype)
        matrix[:, np.array(self.model.labels, int)] = values
        return matrix

    def _scores(self, texts: Iterable[object]) -> Iterator[Scores]:
        return map(self.engine.score, text_batches(texts))

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        is_regressor = (self._model.task if self._model else self.task) == "regression"
        return utils.Tags(
            estimator_type="regressor" if is_regressor else "classifier",
            target_tags=utils.TargetTags(required=True),
            classifier_tags=None if is_regressor else utils.ClassifierTags(multi_label=True),
            regressor_tags=utils.RegressorTags() if is_regressor else None,
            input_tags=utils.InputTags(one_d_array=True, two_d_array=False, string=True),
        )

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_running": None, "_explainer": None, "overview_": ()}


def _either(names: str, first: Column | None, second: Column | None) -> Column | None:
    """Return the one that is given of scikit-learn's name for an argument and ours."""
    if first is not None and second is not None:
        raise InputError(f"Give {names}, not both.")
    return second if first is None else first


def _texts(X: Column | None, texts: Column | None) -> Column:
    if (texts := _either("`X` or `texts`", X, texts)) is None:
        raise InputError("texts must be a list or one column, not None.")
    return texts


class _Loader(Protocol[Keywords]):
    def __call__(self, path: StrPath, *_: Keywords.args, **__: Keywords.kwargs) -> Classifier: ...


def _with_keywords_of[**Keywords](
    group: Callable[Keywords, Settings],
) -> Callable[[Callable[..., Classifier]], _Loader[Keywords]]:
    """Show the fields of `group` in place of a function's `**keywords`, to editors and `help`."""

    def decorate(function: Any) -> _Loader[Keywords]:
        signature, keywords = inspect.signature(function), inspect.signature(group).parameters
        parameters = [signature.parameters["path"]]
        parameters += [keyword.replace(kind=keyword.KEYWORD_ONLY) for keyword in keywords.values()]
        function.__signature__ = signature.replace(parameters=parameters)
        return function

    return decorate


@_with_keywords_of(RunSettings)
@takes(RunSettings)
def load(path: StrPath, **running: Any) -> Classifier:
    """Open a model file. On the CPU, using it imports neither torch nor scikit-learn.

    Parameters
    ----------
    path : str or path
        A file that `Classifier.save` or `fastcbm train` wrote.
    {options}

    Returns
    -------
    Classifier
        It is fitted, and has the parameters that the file records.
    """
    inspect.signature(load).bind(path, **running)  # A keyword of training would be ignored.
    model = load_model(path)
    cleaning, network = model.rules.cleaning, model.branches.get(NetworkBranch.name)
    has_usual_head = model.task == "regression" or model.head == default_head(model.arch)
    encoder = model.training.encoder
    classifier = Classifier(
        arch=model.arch,
        head=None if has_usual_head else model.head,
        stop_words=cleaning.stop_words,
        drop_symbols=cleaning.drop_symbols,
        mask_digits=cleaning.mask_digits,
        encoder="auto" if encoder in (None, SHIPPED_NAME) else encoder,
        embeddings=None if encoder else model.training.embeddings,
        network=network.config if isinstance(network, NetworkBranch) else None,
        task=model.task,
        **running,
    )
    return classifier._adopt(model)
