"""Tests `Classifier` with scikit-learn, pandas and Arrow."""

import inspect
import pickle
import subprocess
import sys
from dataclasses import fields
from importlib.resources import files
from itertools import count, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm import Classifier
from fastcbm.config import RunSettings, TrainSettings
from fastcbm.errors import InputError

LABELS = COLOURS * 30
TEXTS, NUMBERS = keyword_texts(LABELS), [10, 20, 30] * 30


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
    ],
)
def test_scikit_learn_s_checks_that_need_no_numeric_input(check):
    check("Classifier", Classifier())


def test_a_clone_has_the_settings_and_no_model(model_path, example):
    loaded = fastcbm.load(model_path, threads=1)
    fresh = clone(loaded)
    assert fresh.get_params() == loaded.get_params()
    with pytest.raises(NotFittedError) as raised:
        fresh.predict(["a"])
    assert isinstance(raised.value, InputError)
    assert "no model yet" in str(pickle.loads(pickle.dumps(raised.value)))
    refitted = fresh.set_params(epochs=1).fit(*example).model
    assert refitted.branches["network"].config == loaded.model.branches["network"].config
    with pytest.raises(ValueError, match="epoch'"):
        fresh.set_params(epoch=1)
    assert repr(Classifier(arch="cnn", epochs=30)) == "Classifier(arch='cnn')"


def test_searches_and_cross_validation_in_worker_processes(tiny):
    grid = {"arch": ["ngram", "cnn"], "learning_rate": np.array([1e-9])}
    search = GridSearchCV(
        Classifier(**tiny | {"epochs": 1}), grid, cv=2, n_jobs=2, error_score="raise"
    )
    assert search.fit(TEXTS, LABELS).best_params_["arch"] == "ngram"
    assert search.predict(["w1 red"]).tolist() == ["red"]
    quick = Classifier(arch="ngram")
    assert is_classifier(quick)
    # Sorted labels would leave a class out of each fold, were the folds not stratified.
    order = np.argsort(NUMBERS)
    texts, numbers = np.array(TEXTS)[order], np.array(NUMBERS)[order]
    assert (
        cross_val_score(quick, texts, numbers, cv=3, n_jobs=2, scoring="roc_auc_ovr").min() > 0.99
    )
    assert cross_val_predict(quick, TEXTS, LABELS, cv=2, method="predict_proba").shape == (90, 3)
    assert CalibratedClassifierCV(quick, cv=2).fit(TEXTS, LABELS).score(TEXTS, LABELS) == 1


def test_a_pipeline_over_a_frame():
    frame = pd.DataFrame({"body": TEXTS, "id": range(90)})
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["body"])), Classifier())
    pipeline.set_params(classifier__arch="ngram").fit(frame, pd.Series(NUMBERS))
    assert pipeline.score(frame, NUMBERS) == 1
    assert pipeline.classes_.tolist() == [10, 20, 30]


KINDS = {
    "iterator": iter,
    "numpy": np.array,
    "numpy column": lambda values: np.array(values, object)[:, None],
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "frame": lambda values: pd.DataFrame({"a": values}),
    "arrow": pa.array,
    "chunks": lambda values: pa.chunked_array([values[:2], values[2:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "table": lambda values: pa.table({"a": values}),
    "scalars": lambda values: list(pa.array(values)),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_any_column_goes_in_and_integers_come_back(kind, monkeypatch):
    monkeypatch.setattr("fastcbm.columns.MOST_TEXTS", 32)
    classifier = Classifier(arch="ngram").fit(kind(TEXTS), kind(NUMBERS))
    predicted = classifier.predict(kind(TEXTS))
    assert (predicted.dtype.kind, predicted.tolist()) == ("i", NUMBERS)
    expected = classifier.predict_proba(["red", "", "blue"])
    assert np.array_equal(classifier.predict_proba(kind(["red", None, "blue"])), expected)


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_two_columns_are_refused(model_path, table):
    with pytest.raises(InputError, match="one column"):
        fastcbm.load(model_path).predict(table({"a": ["x"], "b": ["y"]}))


def test_score_is_accuracy_or_r_squared():
    wrong = np.roll(LABELS, 45 + 1)[:40].tolist() + LABELS[40:]
    classifier = Classifier(arch="ngram").fit(TEXTS, LABELS)
    assert classifier.score(TEXTS, wrong) == accuracy_score(wrong, classifier.predict(TEXTS)) < 1
    regressor = Classifier(arch="ngram", task="regression").fit(TEXTS, NUMBERS)
    assert is_regressor(regressor)
    assert regressor.score(TEXTS, NUMBERS) == pytest.approx(
        r2_score(NUMBERS, regressor.predict(TEXTS))
    )


def test_several_labels_as_a_matrix():
    labels = [["red"], ["green", "blue"], []] * 30
    matrix = np.array(
        [[name in given for name in ["red", "unused", "green", "blue"]] for given in labels], int
    )
    classifier, texts = Classifier(arch="ngram"), keyword_texts(labels)
    assert cross_val_score(classifier, texts, matrix, cv=2, scoring="f1_micro").min() > 0.95
    assert np.array_equal(classifier.fit(texts, matrix).predict(texts), matrix)
    assert classifier.predict_proba(texts).shape == matrix.shape
    assert classifier.score(texts, matrix) == 1
    with pytest.raises(InputError, match="0 or 1, or a probability"):
        classifier.fit(texts, matrix * 2)


def test_predict_iter_streams_an_endless_input(model_path, example):
    classifier, read = fastcbm.load(model_path), count()
    answers = classifier.predict_iter(example[0][n % 270] for n in read)
    assert [next(answers), next(read)] == [classifier.predict(example[0][:1])[0], 1]
    assert list(islice(answers, 200)) == classifier.predict(example[0][2:202]).tolist()
    assert next(read) < 1000
    assert list(classifier.predict_iter([])) == []


def test_using_a_model_imports_neither_torch_nor_scikit_learn(model_path):
    code = (
        f"import fastcbm, sys; model = fastcbm.load({str(model_path)!r}); "
        "model.explain(['parcel']), model.score(['a'], ['bug']), repr(model); "
        "assert not {'torch', 'sklearn', 'scipy', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert files("fastcbm").joinpath("py.typed").is_file()


def test_the_keywords_are_the_fields_of_the_settings(model_path):
    running = {setting.name: setting.default for setting in fields(RunSettings)}
    training = {setting.name: setting.default for setting in fields(TrainSettings)}
    for target, expected in (Classifier, training | running), (fastcbm.load, running):
        parameters = inspect.signature(target).parameters.values()
        assert {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY} == expected
        assert all(f"\n{name} : " in target.__doc__ for name in expected)
    with pytest.raises(TypeError, match="epochs"):
        fastcbm.load(model_path, epochs=3)


def test_arguments_have_scikit_learn_s_names_and_ours():
    theirs = Classifier(arch="ngram").fit(X=TEXTS, y=LABELS)
    ours = Classifier(arch="ngram").fit(texts=TEXTS, labels=LABELS)
    assert theirs.predict(X=TEXTS).tolist() == list(ours.predict_iter(texts=TEXTS)) == LABELS
    assert np.array_equal(theirs.predict_proba(X=TEXTS), ours.predict_proba(texts=TEXTS))
    assert theirs.explain(X=["red"]) == ours.explain(texts=["red"])
    assert theirs.score(X=TEXTS, y=LABELS) == ours.score(TEXTS, labels=LABELS) == 1
    with pytest.raises(InputError, match="not both"):
        ours.predict(TEXTS, texts=TEXTS)


def test_a_weighted_score_is_scikit_learn_s():
    rng = np.random.default_rng(0)
    weights, matrix = rng.random(90), np.eye(3, dtype=int)[np.arange(90) % 3]
    for task, true, metric in [
        ("auto", np.array(LABELS), accuracy_score),
        ("auto", matrix, accuracy_score),
        ("regression", np.array(NUMBERS), r2_score),
    ]:
        classifier, other = Classifier(arch="ngram", task=task).fit(TEXTS, true), true.copy()
        other[:40] = rng.permutation(other[:40])
        expected = metric(other, classifier.predict(TEXTS), sample_weight=weights)
        assert classifier.score(TEXTS, other, sample_weight=weights) == pytest.approx(expected)
    assert classifier.score(["a", *TEXTS], [None, *other], [9, *weights]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "item 1 is -1"),
        ([1, None], "item 1 is None"),
        ([np.inf, 1], "item 0 is inf"),
        (["heavy", 1], "one number for each"),
        ([0, 0], "above 0"),
        (2.0, "a list or one column"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        Classifier(arch="ngram").fit(["a", "b"], ["x", "y"], sample_weight=weights)


@pytest.mark.parametrize(("count", "message"), [(1, "fewer weights"), (3, "more weights")])
def test_there_is_a_weight_for_each_text(model_path, count, message):
    with pytest.raises(InputError, match=message):
        fastcbm.load(model_path).score(["a", "b"], ["bug", "bug"], [1] * count)


@pytest.mark.parametrize("heavy", ["delivery", "refund"])
def test_weights_decide_between_conflicting_rows(heavy):
    texts, labels = [f"parcel {n} is late" for n in range(50)] * 2, ["delivery", "refund"]
    labels = np.repeat(labels, 50)
    classifier = Classifier(arch="ngram").fit(texts, labels, np.where(labels == heavy, 10, 0.1))
    assert classifier.predict(["my parcel is late"]).tolist() == [heavy]


def test_metadata_is_routed_on_request():
    wrong, weights = ["blue", *LABELS[1:]], np.arange(90.0)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(Classifier(arch="ngram")).fit(TEXTS, LABELS)
        assert pipeline.score(TEXTS, wrong) < 1
        with pytest.raises(ValueError, match="set_score_request"):
            pipeline.score(TEXTS, wrong, sample_weight=weights)
        pipeline[0].set_score_request(sample_weight=True).set_fit_request(valid="held_out")
        pipeline = clone(pipeline).fit(TEXTS, LABELS, held_out=(["red", "blue"], ["red", "blue"]))
        assert pipeline[0].model.training.valid_texts == 2
        assert pipeline.score(TEXTS, wrong, sample_weight=weights) == 1


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["['cat']", "['dog']", "['cat' 'dog']"], ["cat", "dog"]),
        ([{"cat": 1, "dog": 0}, {"cat": 0, "dog": 1}, {"cat": 1, "dog": 1}], ["cat", "dog"]),
        (["cat", "dog", "cat|dog"], ["cat", "cat|dog", "dog"]),
    ],
)
def test_printed_lists_and_objects_are_labels_in_python_too(labels, classes):
    texts = [f"{word} {day}" for day in range(9) for word in ("purr", "bark", "purr bark")]
    assert fastcbm.Classifier(arch="ngram").fit(texts, labels * 9).classes_.tolist() == classes
