"""Review finds wrong labels and useful blank rows, and its corrections reach training."""

import json
from collections import Counter
from pathlib import Path

import files
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm.config import ReadSettings
from fastcbm.data.collector import TargetCollector
from fastcbm.errors import InputError
from fastcbm.evaluation import review as ranking
from fastcbm.records.reader import read_labelled

TRUE = COLOURS * 30
TEXTS = keyword_texts(TRUE)
LABELS = ["green", *TRUE[1:80], *[None] * 10]
ROWS = [{"id": f"n{at}", "text": TEXTS[at], "label": LABELS[at]} for at in range(90)]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*names, **settings):
    return list(read_labelled(list(map(Path, names)), ReadSettings(**settings)))


def saved_review(name, rows, reason="doubtful label"):
    marks = {"review_reason": reason, "review_line": 2}
    return files.save(name, [{"text": text, "label": label} | marks for text, label in rows])


def saved(name, rows):
    return files.save(name, [{"text": text, "label": label} for text, label in rows])


def test_wrong_labels_come_first_and_then_blank_rows():
    first, *rest = fastcbm.review(TEXTS, LABELS, 6)
    assert (first["index"], first["reason"], first["label"]) == (0, "doubtful label", "red")
    assert [row["reason"] for row in rest] == ["no label"] * 5
    assert all(row["index"] >= 80 and row["label"] == TRUE[row["index"]] for row in rest)


def test_the_other_tasks():
    tags = [["red"], ["green", "blue"], []] * 30
    first = fastcbm.review(keyword_texts(tags), [tags[1], *tags[1:]])[0]
    assert (first["index"], first["label"], len(first["score"])) == (0, ["red"], 1)
    numbers = 1e6 + np.array([9.0, 5, 9] + [1, 5, 9] * 29)
    first = fastcbm.review(TEXTS, numbers, task="regression")[0]
    assert (first["index"], first["label"]) == (0, None)
    assert first["score"] == pytest.approx(1e6 + 1, abs=2)


def test_each_label_of_a_text_with_copies_is_listed_once():
    texts, labels = (
        [*TEXTS, *[TEXTS[3].upper()] * 3, TEXTS[3]],
        [*TRUE, "blue", "red", "blue", None],
    )
    found = fastcbm.review(texts, labels, 2)
    assert [(row["index"], row["reason"], row["label"]) for row in found] == [
        (index, "conflicting labels", "red") for index in (3, 90)
    ]
    assert "no label" not in [row["reason"] for row in fastcbm.review(texts, labels)]


@pytest.mark.parametrize(
    ("known", "task"),
    [
        ([], "auto"),
        ([], "multi-label"),
        ([], "regression"),
        (["a"], "auto"),
        (["a", "a", "a"], "auto"),
        (["a", "b"], "auto"),
        ([["a"], []], "auto"),
        ([[], []], "auto"),
        ([2], "regression"),
        ([2, 2, 2], "regression"),
        ([{"a": 0.7, "b": 0.3}, "b"], "auto"),
    ],
)
def test_few_labels_or_none(known, task, example):
    texts = [*example[0][:12], "", "\u200b", example[0][11]]
    found = fastcbm.review(texts, known + [None] * (15 - len(known)), 5, task=task)
    assert len({texts[row["index"]] for row in found}) == 5
    assert all(row["index"] >= len(known) for row in found[-2:])
    json.dumps(found, allow_nan=False)
    assert known or {(row["label"], row["score"]) for row in found} == {(None, None)}


def test_the_names_of_classes_give_suggestions(example):
    rows = [row for row in zip(*example, strict=True) if row[1] in ("billing", "delivery")]
    found = fastcbm.review([text for text, _ in rows], count=20, classes="billing,delivery")
    assert sum(row["label"] == rows[row["index"]][1] for row in found) >= 16


def test_a_large_set_is_judged_in_parts(monkeypatch):
    monkeypatch.setattr(ranking, "MOST_LABELLED", 100)
    monkeypatch.setattr(ranking, "MOST_BLANK", 20)
    sizes, real = [], ranking.Reviewer
    monkeypatch.setattr(
        ranking, "Reviewer", lambda x, *rest: sizes.append(len(x)) or real(x, *rest)
    )
    labels = sorted(COLOURS * 60)
    texts = keyword_texts(labels + TRUE)
    labels[:4] = ["red"] * 4
    with pytest.warns(UserWarning, match="20 of 90 blank"):
        found = fastcbm.review(texts, labels + [None] * 90, 8)
    assert sizes == [110, 90]
    assert {row["index"] for row in found[:3]} < {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("source", "output", "line"),
    [
        ("a.csv", "out.xlsx", 2),
        ("a.xlsx", "out.csv", 2),
        ("a.jsonl.gz", "out.parquet", 1),
        ("a.parquet", "out.json", 1),
    ],
)
def test_the_round_trip(command, source, output, line):
    files.save(source, ROWS)
    assert "1 for doubtful label" in command(f"review {source} --count 4 -o {output}").err
    listed = files.load(output)
    assert listed[0] == ROWS[0] | {
        "predicted_label": "red",
        "predicted_score": listed[0]["predicted_score"],
        "review_reason": "doubtful label",
        "review_file": source,
        "review_line": str(line) if output == "out.csv" else line,
    }
    assert read(source, output) == read(source)
    for row in listed[:3]:
        row["label"] = row["predicted_label"]
    files.save(output, listed[::-1])
    labelled = [pair for pair in read(source, output) if pair[1]]
    assert len(labelled) == 82
    assert set(labelled) < set(zip(TEXTS, TRUE, strict=True))
    command(f"review {source} {output} -o next.jsonl")
    again = {row["id"] for row in files.load("next.jsonl")}
    assert [row["id"] in again for row in listed] == [False, False, False, True]


def test_a_corpus_without_a_label_field_gets_one(command):
    files.save("a.csv", ROWS[:80])
    files.save("b.tsv", [{"url": "u", "Text": text} for text in TEXTS[80:]])
    assert 'b.tsv lacks "label"' in command("review b.tsv a.csv --count 3 -o out.csv").err
    listed = files.load("out.csv")
    assert [(row["url"], row["label"]) for row in listed] == [("", "green"), ("u", ""), ("u", "")]
    Path("c.txt").write_text("\n".join(TEXTS))
    rows = list(map(json.loads, command("review c.txt").out.splitlines()))
    assert {row["label"] for row in rows} == {None}
    files.save("first.jsonl", [row | {"label": TRUE[row["review_line"] - 1]} for row in rows[:30]])
    assert "New labels from first.jsonl: 30" in command("train c.txt first.jsonl --arch ngram").err


def test_a_pipe_and_bad_records(run, tmp_path):
    lines = "".join(json.dumps(row) + "\n" for row in ROWS)
    result = run(
        "review", "-", "--count", 1, "--rejects", "bad.jsonl", stdin=f"{{\n{lines}".encode()
    )
    row = json.loads(result.stdout)
    assert (row["id"], row["review_file"], row["review_line"]) == ("n0", "standard input", 2)
    assert files.load(tmp_path / "bad.jsonl")[0]["line"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.csv -o a.csv --overwrite", "also an input"),
        ("a.csv -o out.txt", "cannot hold"),
        ("a.csv -o out.csv --count 0", "--count must be at least 1"),
        ("a.csv -o out.csv --text-field body", 'no column "body"'),
        ("a.csv -o out.csv --label-field id", "nearly each has its own"),
        ("a.csv --task regression --classes a,b", "Regression has"),
        ("scored.csv -o out.csv", "--prefix"),
        ("old.csv -o out.csv", "is a review"),
        ("empty.csv -o out.csv", "nothing to review"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_file(command, arguments, message):
    files.save("a.csv", ROWS)
    files.save("scored.csv", [row | {"predicted_label": "red"} for row in ROWS])
    saved_review("old.csv", [("t", "a")]), saved("empty.csv", [(" ", "a")])
    assert message in command(f"review {arguments}", status=2).err
    assert not list(Path().glob("out*"))


def test_what_a_sheet_cannot_hold_is_named(command):
    files.save("a.jsonl", [{"meta": {"body": text}} for text in ("short", "long " * 9000)])
    said = command("review a.jsonl --text-field meta.body -o out.xlsx").err
    assert "Left out a.jsonl, line 2" in said
    assert "no nested fields" in said
    assert [row["review_line"] for row in files.load("out.xlsx")] == [1]


def test_what_a_review_changes():
    data = saved("a.jsonl", [("A  b", 1), ("a b", 1), ("kept", 1), ("kept", 1), ("x", 2), ("y", 2)])
    first = saved_review("1.csv", [("a b", 3), ("kept", 1), ("x", None), ("new", 1)])
    second = saved_review("2.csv", [("a b", 2), ("y", None)], "no label")
    kept = [("kept", 1), ("kept", 1), ("y", 2), ("x", None), ("new", "1")]
    assert read(first, data, second) == [*kept, ("a b", "2")]
    accents = saved("b.jsonl", [("caf\u00e9", 1)]), saved_review("3.jsonl", [("cafe\u0301", 2)])
    assert read(*accents) == [("cafe\u0301", 2)]
    with pytest.raises(InputError, match=r'1\.csv has no column "topic"'):
        read(data, first, label_field="topic")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_the_data_s_layout_does_not_apply_to_its_review(encoding):
    Path("a.csv").write_text("Title\ncafé|a\nthé|b\n", "cp1252")
    Path("r.csv").write_text("column_1;column_2;review_reason;review_line\ncafé;b;x;2\n", encoding)
    layout = {"encoding": "cp1252", "skip_rows": 1, "header": False, "delimiter": "|"}
    found = read("a.csv", "r.csv", text_fields="1", label_field="2", **layout)
    assert found == [("thé", "b"), ("café", "b")]


@pytest.mark.parametrize("labels", [[["a"], ["b"], ["a", "b"]], ["a", "b", "a|b"]])
def test_several_labels_may_be_typed_or_pasted(labels):
    data = saved("a.jsonl", zip("tuv", labels, strict=True))
    review = saved_review("r.csv", [("w", "b"), ("x", "a|b"), ("y", '["a"]')])
    collector = TargetCollector("auto", [])
    for text, target in read(data, review):
        collector.add(target, text)
    collector.close()
    assert collector.targets().dense(np.arange(3, 6)).tolist() == [[0, 1], [1, 1], [1, 0]]


@given(
    st.lists(st.tuples(st.floats(0, 1), st.integers(1, 3)), max_size=8),
    st.integers(0, 8),
    st.integers(1, 12),
)
def test_the_list_keeps_to_its_count_and_parts_no_conflict(groups, blank, count):
    groups = sorted(groups, reverse=True)
    doubted = [ranking._Doubted(doubt, [at] * size) for at, (doubt, size) in enumerate(groups)]
    listed = Counter(ranking._in_order(doubted, ["blank"] * blank, count))
    assert listed.total() <= count
    assert listed.pop("blank", 0) >= min(blank, count // 2)
    assert all(size == groups[at][1] for at, size in listed.items())
