import json

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score

import fastcbm
from fastcbm.errors import InputError
from fastcbm.evaluation.metrics import evaluate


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
