import json
from pathlib import Path

import files
import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    confusion_matrix,
    f1_score,
    precision_recall_fscore_support,
    roc_auc_score,
)
from sklearn.preprocessing import MultiLabelBinarizer
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm.errors import InputError
from fastcbm.evaluation import areas, metrics
from fastcbm.evaluation.metrics import evaluate, in_batches


def test_metrics_are_scikit_learn_s(model_path, example):
    classifier = fastcbm.load(model_path)
    texts = [" ".join(text.split()[:3]) for text in example[0]] + ["", "hello"]
    labels = [*example[1], "bug", "greeting"]
    batches = [(texts[:100], labels[:100]), (["unlabelled"], [None]), (texts[100:], labels[100:])]
    result = evaluate(classifier.engine, batches)

    predicted, confidence = classifier.predict(texts), classifier.predict_proba(texts).max(1)
    assert 0.2 < result.figures["accuracy"] < 0.95
    assert result.figures["accuracy"] == pytest.approx(accuracy_score(labels, predicted))
    assert result.figures["macro_f1"] == pytest.approx(f1_score(labels, predicted, average="macro"))
    assert result.figures["micro_f1"] == pytest.approx(f1_score(labels, predicted, average="micro"))
    hits, bins = predicted == np.array(labels), np.digitize(confidence, np.arange(1, 15) / 15)
    gaps = [
        (bins == b).mean() * abs(hits[bins == b].mean() - confidence[bins == b].mean())
        for b in set(bins)
    ]
    assert result.figures["ece"] == pytest.approx(sum(gaps), abs=1e-6)
    assert (result.records, result.without_label, result.without_text) == (len(texts), 1, 1)
    assert result.unseen_labels == {"greeting": 1}


def test_no_labels_is_an_error(model_path):
    with pytest.raises(InputError, match="no record with a label"):
        evaluate(fastcbm.load(model_path).engine, [(["text"], [None])])


def test_lists_for_a_model_of_one_label_are_an_error(model_path):
    with pytest.raises(InputError, match="one label a text"):
        evaluate(fastcbm.load(model_path).engine, [(["text"], [("bug", "billing")])])


def test_the_command(run, model_path):
    lines = (
        b'{"body": "parcel delivery tracking", "topic": " delivery "}\n{"body": "a", "topic": 7}\n'
    )
    arguments = "evaluate", "-", "-m", model_path, "--text-field", "body", "--label-field", "topic"
    result = json.loads(run(*arguments, "--json", stdin=lines).stdout)
    assert result.keys() >= {"accuracy", "macro_f1", "micro_f1", "ece", "records"}
    assert (result["records"], result["accuracy"]) == (2, 0.5)
    table = run(*arguments, stdin=lines)
    assert b"50.00%" in table.stdout
    assert "never saw the label of 1 record: 7" in table.stderr


@pytest.fixture(scope="module")
def hard(example):
    return [" ".join(text.split()[:3]) for text in example[0]], [*example[1][:-2], "new", "new"]


def test_each_label_s_figures_confusions_and_bins_are_scikit_learn_s(model_path, hard):
    classifier, (texts, labels) = fastcbm.load(model_path), hard
    tally = evaluate(
        classifier.engine, [(texts[:99], labels[:99]), (texts[99:], labels[99:])]
    ).labels
    predicted, names = classifier.predict(texts), [line.label for line in tally.by_label()]
    np.testing.assert_allclose(
        np.array(
            [(line.precision, line.recall, line.f1, line.support) for line in tally.by_label()]
        ).T,
        precision_recall_fscore_support(labels, predicted, labels=names, zero_division=0),
    )
    assert [line.label for line in tally.by_label() if not line.seen] == ["new"]
    matrix = confusion_matrix(labels, predicted, labels=names) * (1 - np.eye(len(names), dtype=int))
    confusions = tally.confusions()
    assert [cell.count for cell in confusions] == sorted(matrix[matrix > 0], reverse=True)
    assert all(
        matrix[names.index(cell.label), names.index(cell.predicted)] == cell.count
        for cell in confusions
    )
    np.testing.assert_allclose(
        np.array([(band.accuracy, band.mean_score) for band in tally.calibration()]).T,
        calibration_curve(predicted == labels, classifier.predict_proba(texts).max(1), n_bins=15),
        atol=1e-6,
    )


def test_several_labels_figures_are_scikit_learn_s():
    rng = np.random.default_rng(0)
    labels, wrong = (
        [tuple(c for c in COLOURS if rng.random() < 0.4) for _ in range(150)] for _ in range(2)
    )
    texts, truth = keyword_texts(labels), [*wrong[:50], *labels[50:]]
    classifier = fastcbm.Classifier(arch="ngram").fit(texts, labels)
    result = evaluate(classifier.engine, [(texts, truth)])
    true, given = map(
        MultiLabelBinarizer().fit(labels).transform, (truth, classifier.predict(texts))
    )
    np.testing.assert_allclose(
        np.array(
            [
                (line.precision, line.recall, line.f1, line.support)
                for line in result.labels.by_label()
            ]
        ).T,
        precision_recall_fscore_support(true, given),
    )
    assert result.figures["accuracy"] == pytest.approx(accuracy_score(true, given))


def test_a_threshold_keeps_what_classify_keeps_and_no_lower_one_would_do(
    run, label, model_path, hard
):
    write(Path("in.jsonl"), *hard)
    result = run("evaluate", "in.jsonl", "-m", model_path, "--target-precision", 0.9, "--json")
    thresholds = json.loads(result.stdout)["thresholds"]
    assert any(advice["kept_share"] < 1 for advice in thresholds)
    for advice in thresholds:
        label("in.jsonl", "all.jsonl", keep=(advice["label"],))
        scores, right = np.array(
            [
                (row["predicted_score"], row["label"] == advice["label"])
                for row in files.load("all.jsonl")
            ]
        ).T
        assert advice["threshold"] == min(
            (s for s in scores if right[scores >= s].mean() >= 0.9), default=None
        )
        if advice["threshold"]:
            kept = label(
                "in.jsonl", "out.jsonl", keep=(advice["label"],), min_score=advice["threshold"]
            )
            assert (kept.written, kept.written / len(scores)) == (
                advice["kept"],
                advice["kept_share"],
            )


@pytest.mark.parametrize("task", ["classification", "multi-label"])
def test_the_areas_are_scikit_learn_s_and_a_sample_comes_close(task, monkeypatch):
    rng = np.random.default_rng(0)

    def drawn(count):
        if task == "classification":
            return rng.choice(COLOURS, count).tolist()
        return [tuple(c for c in COLOURS if rng.random() < 0.4) for _ in range(count)]

    labels = drawn(3000)
    texts = keyword_texts(labels)
    classifier = fastcbm.Classifier(arch="ngram").fit(texts[:200], labels[:200])
    # Copies and blanks make ties, and a third of the labels are at random.
    texts, truth = [*texts, *texts[:500], "", ""], [*labels[:2500], *drawn(1002)]
    scores, expected = classifier.predict_proba(texts), {}
    for column, name in enumerate(classifier.classes_):
        has = [name in np.atleast_1d(label) for label in truth]
        pair = has, scores[:, column]
        expected[name] = roc_auc_score(*pair), average_precision_score(*pair)

    for most, tolerance in (areas.MOST_SCORES, 1e-6), (4000, 0.04):
        monkeypatch.setattr(areas, "MOST_SCORES", most)
        result = evaluate(classifier.engine, in_batches(texts, truth))
        for row in result.labels.by_label():
            assert (row.roc_auc, row.pr_auc) == pytest.approx(expected[row.label], abs=tolerance)
        means = result.figures["roc_auc"], result.figures["pr_auc"]
        assert means == pytest.approx(np.mean(list(expected.values()), axis=0), abs=tolerance)


def test_a_label_that_all_records_have_or_the_model_lacks_has_no_areas(model_path):
    engine = fastcbm.load(model_path).engine
    assert "roc_auc" not in evaluate(engine, [(["a bug", "a crash"], ["bug", "bug"])]).figures
    result = evaluate(engine, [(["the app has a bug", "hello"], ["bug", "greeting"])])
    found = {row.label: row.roc_auc for row in result.labels.by_label()}
    assert (found["bug"], found["greeting"], result.figures["roc_auc"]) == (1, None, 1)


def test_spearman_s_correlation_is_scipy_s_where_values_tie():
    from scipy.stats import spearmanr

    rng = np.random.default_rng(0)
    true = rng.integers(5, size=300).astype(float)
    predicted = (true + rng.normal(size=300)).round(1)
    found = metrics._regression(predicted, true)["spearman"]
    assert found == pytest.approx(spearmanr(predicted, true).statistic)
