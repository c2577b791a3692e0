"""Tests reading labels and weights, however they are spelled."""

import json
from pathlib import Path

import numpy as np
import pytest
from files import save
from reading import KINDS, classes_of, labels_of, pairs, put, scratch, texts

from fastcbm.config import ReadSettings
from fastcbm.data.audit import _labels_joined
from fastcbm.errors import InputError
from fastcbm.records.labels import LabelIndex, label_key
from fastcbm.records.reader import read_weighted

pytestmark = pytest.mark.usefixtures(scratch.__name__)


def test_several_labels_in_a_cell():
    assert pairs(put("a.csv", "text,label\nx,\"['a', 'b']\"\ny,[]\nz,[old]")) == [
        ("x", ("a", "b")),
        ("y", ()),
        ("z", "[old]"),
    ]
    assert pairs(put("a.csv", "text,label\nx,a| b"), label_separator="|") == [("x", ("a", "b"))]


def test_spellings_of_one_label():
    for same in [1, 1.0, "1", "1.0", "1.00", "1,0"], [True, "True", "TRUE"], [2.5, "2.5", "2,5"]:
        assert len(set(map(label_key, same))) == 1
    apart = [1, True, "01", "1.000", "1,000", "1.1", "1.10", 10, "v1.0", "v1"]
    assert len(set(map(label_key, apart))) == len(apart)
    assert classes_of(["1.0", 1, "0.0", 0, "1"]).labels == ["0.0", "1.0"]
    stored = LabelIndex(["1", "1.0", "True"])
    assert [stored.find(label) for label in ("1.0", 1, True, 2)] == [1, 0, 2, None]


@pytest.mark.parametrize(
    ("cell", "target"),
    [
        ("['a' 'b c'\n \"d's\"]", ("a", "b c", "d's")),
        ("[np.str_('a'), np.int64(2)]", ("a", 2)),
        ("array(['a', 'b'], dtype=object)", ("a", "b")),
        ("['a,b', '[c]',]", ("a,b", "[c]")),
        ("('a',)", ("a",)),
        ("{'a', 'b'}", ("a", "b")),
        ("[ 3 12]", (3, 12)),
        ("[1. 2.]", (1, 2)),
        ("{'a': 1.0, 'b': 0.0}", "a"),
        ('{"a": true, "b": true}', ("a", "b")),
        ("(0, 5)", "(0, 5)"),
        ("[0-5]", "[0-5]"),
        ("{old}", "{old}"),
    ],
)
def test_a_printed_list_is_a_list(cell, target):
    assert labels_of("a.csv", [cell]) == [target]
    if "'" in cell:
        assert labels_of("a.parquet", [cell]) == [target]


@pytest.mark.parametrize("mark", ["|", ", ", ";", "#"])
def test_labels_joined_in_a_cell_are_split(mark):
    labels = labels_of("a.csv", ["cat", "dog", f"dog{mark}cat", "C#"])
    targets = classes_of(labels)
    assert (targets.task, targets.labels) == ("multi-label", ["C#", "cat", "dog"])
    assert targets.label_counts(np.arange(4)).tolist() == [1, 2, 2]
    assert LabelIndex(targets.labels).separated(labels[2]) == ("dog", "cat")
    assert len(classes_of(labels, "classification").labels) == 4


def test_commands_match_labels_by_any_spelling_and_keep_the_models(run, label):
    def trained(*labels):
        rows = [
            {"text": f"word{n} day {day}", "label": name}
            for day in range(9)
            for n, name in enumerate(labels)
        ]
        run("train", save("in.csv", rows), "--arch", "ngram", "--overwrite")
        return json.loads(run("evaluate", "in.csv", "--json").stdout)

    assert "cat|dog" not in json.dumps(trained("cat", "dog", "cat|dog"))
    assert '"True"' in json.dumps(trained("True", "False"))
    label("in.csv", "out.csv", model="model.fcbm", all_scores=True, keep=("true",))
    header, *kept = Path("out.csv").read_text().splitlines()
    assert header.endswith("predicted_score_True")
    assert len(kept) == 9


@pytest.mark.parametrize("task", ["auto", "multi-label"])
def test_the_separator_is_the_one_that_gives_known_labels(task):
    labels = labels_of("a.csv", ["C", "C#", "Java", "C#,Java"])
    assert classes_of(labels, task).labels == ["C", "C#", "Java"]
    index = LabelIndex(["C", "C#", "Java"])
    assert index.separated(labels[3]) == index.separated("C#/Java") == ("C#", "Java")
    assert index.separated("C/Go") == ("C/Go",)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl"])
def test_joined_numbers_are_not_taken_for_decimals(name):
    labels = labels_of(name, ["3", "0", "3,0"])
    assert classes_of(labels, "multi-label").label_counts(np.arange(3)).tolist() == [2, 2]
    assert LabelIndex(["0", "3"]).separated(labels[2]) == ("3", "0")
    assert classes_of(labels).labels == ["0", "3"]


@pytest.mark.parametrize("cells", [["[a]", "[b]", "[a, b]"], ["{a}", "{b}", "{a,b}"]])
def test_lists_without_quotes(cells):
    targets = classes_of(labels_of("a.csv", cells))
    assert (targets.task, targets.labels) == ("multi-label", ["a", "b"])
    assert list(map(LabelIndex("ab").separated, cells)) == [("a",), ("b",), ("a", "b")]
    assert classes_of(labels_of("a.csv", cells[:2])).labels == cells[:2]


def test_a_number_is_any_string_that_spells_it():
    for name, value in ("+1", 1), ("0.50", 0.5), ("2.000000e+00", 2), ("True", 1), ("0", False):
        assert LabelIndex(["a", name]).find(value) == LabelIndex([9, value]).find(name) == 1
    assert LabelIndex(["1.1", 7]).find("1.10") is LabelIndex(["1.1", 7]).find("007") is None


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_label_studio_s_short_exports(name):
    several = {"choices": ["a", "b"]}
    labels = labels_of(name, ["a", json.dumps(several) if name == "a.csv" else several])
    assert (labels, classes_of(labels).task) == (["a", ("a", "b")], "multi-label")


def test_labels_that_merely_hold_a_separator_stay_whole():
    for names in ["1", "5", "1,5"], ["Arts, culture", "Sport"], ["a|b", "a|c", "b|c"]:
        assert classes_of(labels_of("a.jsonl", names)).labels == sorted(names)
    assert "`label_separator`" in next(_labels_joined(names))


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_for_each_label(kind):
    marks = [(1, 0), (1, 1), (0, 0), (None, 1), (None, None)]
    name = save(f"a.{kind}", [{"text": "t", "cat": cat, "dog": dog} for cat, dog in marks])
    for fields in ("cat", "dog"), ("2", "3"):
        found = [label for _, label in pairs(name, label_field=fields)]
        assert found == ["cat", ("cat", "dog"), (), "dog", None]
    with pytest.raises(InputError, match='"dog" must be marked with 0 or 1'):
        pairs(save(name, [{"text": "t", "cat": 1, "dog": -1}]), label_field=("cat", "dog"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
def test_exports_of_labelling_tools_and_chats(name):
    cats = [{"a": 1.0, "b": 0.0}, {"a": 1.0, "b": 1.0}, {"a": 0.0, "b": 0.0}]
    assert labels_of(name, cats) == ["a", ("a", "b"), ()]
    tasks = [
        {
            "turns": [{"content": "Hi"}, {"content": None}, {"content": "Bye"}],
            "annotations": [{"result": [{"value": {"choices": chosen}}]} for chosen in choices],
        }
        for choices in ([], [["a"], ["a"]], [["a", "b"]])
    ]
    fields = {"text_fields": ("turns.content",), "label_field": "annotations.result.value.choices"}
    assert pairs(save(name, tasks), **fields) == [("Hi\nBye", t) for t in (None, "a", ("a", "b"))]
    with pytest.raises(InputError, match=r"turns\.body.*turns\.content"):
        texts(name, text_fields=("turns.body",))


@pytest.mark.parametrize("kind", KINDS)
def test_weights(kind):
    def weights(*values, **settings):
        rows = [{"text": "t", "label": "a" if value != 9 else None, "w": value} for value in values]
        found = read_weighted([Path(save(f"a.{kind}", rows))], ReadSettings(**settings))
        return [weight for _, _, weight in found]

    assert weights(0.5, 0, 9, weight_field="w") == [0.5, 0, 1]
    assert weights(0.5) == [1]
    for bad, reason in (None, "is missing"), (-1, "from 0 up"), ("inf", "finite"), ("x", "finite"):
        with pytest.raises(InputError, match=rf'\d: in "w", .*{reason}'):
            weights(bad, weight_field="w")
