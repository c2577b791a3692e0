"""Training on the answers of a language model, which here is a mock that knows the labels."""

import csv
from pathlib import Path

import files
import numpy as np
import pytest
from llm_mock import completion, error, serving
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm.errors import FastcbmError, InputError
from fastcbm.training.picking import most_useful

CORPUS, NEW = keyword_texts(COLOURS * 200), keyword_texts(COLOURS * 10, 1)
QUICK = {"arch": "ngram", "encoder": "none", "teacher": "mock"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-of-the-test")


def colour(text):
    return next(word for word in text.split() if word in COLOURS)


def test_a_budget_is_kept_and_never_paid_twice(command, tmp_path):
    files.save("corpus.jsonl", [{"body": text} for text in CORPUS])
    with serving(colour) as server:
        line = "train --classes red,green,blue --unlabelled corpus.jsonl --text-field body"
        line += f" --arch ngram --teacher mock --teacher-url {server.url} --budget 90"
        said = command(f"{line} --save-labels sample.csv").err
        assert len(server.texts) == len(set(server.texts)) == 90
        again = command(f"{line} -o again.fcbm").err
        assert len(server.texts) == 90
    assert "90 requests and 900 tokens" in said
    assert "90 answers came from the cache" in again
    assert "agreement (accuracy against the teacher)" in said
    assert Path("model.fcbm").read_bytes() == Path("again.fcbm").read_bytes()
    assert fastcbm.load("model.fcbm").score(NEW, COLOURS * 10) == 1
    assert fastcbm.load("model.fcbm").model.training.valid_texts == 30
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"sk-secret" not in stored + said.encode()
    assert server.url.encode() not in Path("model.fcbm").read_bytes()

    rows = list(csv.DictReader(Path("sample.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(row["body"] for row in rows) == sorted(server.texts)
    assert all(row["label"] == colour(row["body"]) for row in rows)
    command("train sample.csv --text-field body --arch ngram -o corrected.fcbm")


def test_a_saved_sample_is_kept(command):
    files.save("corpus.jsonl", [{"text": text} for text in CORPUS[:60]])
    Path("sample.csv").write_text("corrected")
    with serving(colour) as server:
        line = "train corpus.jsonl --classes red,green,blue --arch ngram --teacher mock"
        line += f" --teacher-url {server.url} --save-labels"
        for name, flaw in ("sample.csv", "exists"), ("corpus.jsonl", "input"), ("a.txt", ".csv"):
            assert flaw in command(f"{line} {name}", status=2).err
        assert not server.requests
        command(f"{line} sample.csv --resume")
    assert Path("sample.csv").read_text() == "corrected"


def test_rounds_find_a_rare_class(example):
    rows = [row for row in zip(*example, strict=True) if row[1] != "returns"]
    rare = [row for row in zip(*example, strict=True) if row[1] == "returns"][:6]
    common = [(f"{text} Order {n}.", label) for text, label in rows for n in range(4)]
    truth = dict(common + rare)
    with serving(truth.get) as server:
        settings = {"teacher": "mock", "teacher_url": server.url, "budget": 120, "arch": "ngram"}
        fastcbm.Classifier(classes=sorted(set(example[1])), **settings).fit(list(truth))
    # At random, 120 of the 906 texts would have one of the six.
    assert sum(truth[text] == "returns" for text in server.texts) >= 3


@pytest.mark.parametrize("seed", range(3))
def test_picks_are_varied_and_no_copies(seed):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(8), 20))
    x = np.eye(8, 30)[groups] + rng.normal(0, 0.01, (160, 30))
    doubts = np.where(groups == 1, 1, 0.5).astype(np.float32)
    picked = groups[most_useful(x, doubts, np.eye(1, 30), 50)]
    assert (picked[0], sorted(picked)) == (1, list(range(1, 8)))


def test_tags_and_scores(tmp_path):
    with serving(lambda text: [colour(text)]) as server:
        settings = QUICK | {"teacher_url": server.url, "budget": 90}
        tagger = fastcbm.Classifier(classes=COLOURS, task="multi-label", **settings)
        tagger.fit(CORPUS, save_labels=tmp_path / "tags.xlsx")
    assert tagger.predict(NEW[:3]).tolist() == [[name] for name in COLOURS]
    with serving(lambda text: 1 + COLOURS.index(colour(text))) as server:
        settings = QUICK | {"teacher_url": server.url, "budget": 200}
        scorer = fastcbm.Classifier(classes="1,2,3", task="regression", **settings)
        scorer.fit(CORPUS, save_labels=tmp_path / "scores.parquet")
    assert scorer.predict(NEW[:3]) == pytest.approx([1, 2, 3], abs=0.4)


def test_probabilities_become_soft_labels():
    def unsure(text):
        return {name: 0.6 if name == colour(text) else 0.2 for name in COLOURS}

    with serving(unsure) as server:
        model = fastcbm.Classifier(classes=COLOURS, teacher_url=server.url, **QUICK).fit(CORPUS)
    assert model.predict_proba(NEW).max(axis=1).mean() == pytest.approx(0.6, abs=0.1)


def test_unusable_answers_are_counted_and_left_out():
    def answer(text):
        return completion("Purple!") if "w7 " in text else colour(text)

    flawed = sum("w7 " in text for text in CORPUS[:90])
    with serving(answer) as server:
        model = fastcbm.Classifier(classes=COLOURS, teacher_url=server.url, **QUICK)
        with pytest.warns(UserWarning, match=f"unusable: {flawed}\\."):
            model.fit(CORPUS[:90])
    assert model.model.training.train_texts == 90 - flawed


def test_a_teacher_that_contradicts_the_labels_is_stopped_and_left_out():
    def wrong(text):
        return COLOURS[COLOURS.index(colour(text)) - 1]

    with serving(wrong) as server:
        model = fastcbm.Classifier(teacher_url=server.url, budget=400, **QUICK)
        with pytest.warns(UserWarning, match="did not agree with your own"):
            model.fit(keyword_texts(COLOURS * 15, 2), COLOURS * 15, unlabelled=CORPUS)
    assert len(server.requests) < 200
    assert model.score(NEW, COLOURS * 10) == 1
    assert model.model.training.teacher is None


@pytest.mark.parametrize("own", [["red"], ["red", "green"]])
def test_a_right_teacher_stays_where_the_labels_lack_a_class(own):
    with serving(colour) as server:
        model = fastcbm.Classifier(classes=COLOURS, teacher_url=server.url, budget=90, **QUICK)
        model.fit(keyword_texts(own * 200, 2), own * 200, unlabelled=CORPUS)
    assert len(server.requests) == 90
    assert model.score(NEW, COLOURS * 10) == 1


def test_a_teacher_with_one_answer_is_named_as_the_cause():
    with serving(lambda text: "red") as server:
        model = fastcbm.Classifier(classes=COLOURS, teacher_url=server.url, budget=20, **QUICK)
        with pytest.raises(InputError, match="teacher gave every text the same label"):
            model.fit(CORPUS)


def test_the_user_s_prompt_is_sent(tmp_path):
    (tmp_path / "prompt.txt").write_text("Which colour does {text} name?")
    with serving(colour) as server:
        settings = QUICK | {"teacher_url": server.url, "classes": {"red": "As blood", "blue": ""}}
        texts = keyword_texts(["red", "blue"] * 10)
        fastcbm.Classifier(prompt=tmp_path / "prompt.txt", **settings).fit(texts)
        with pytest.raises(InputError, match=r"absent\.txt does not exist"):
            fastcbm.Classifier(prompt="absent.txt", **settings).fit(texts)
    assert server.requests[0].prompt.startswith("Which colour does <text>")
    assert "red: As blood" in server.requests[0].prompt


def test_a_wrong_key_fails_before_the_corpus_is_encoded():
    with serving(lambda text: error(401, "Bad key")) as server:
        model = fastcbm.Classifier(classes=COLOURS, teacher_url=server.url, **QUICK)
        with pytest.raises(FastcbmError, match="OPENAI_API_KEY"):
            model.fit(CORPUS)
    assert len(server.requests) == 1
