"""Classes are read as people type and save them."""

import files
import pytest

from fastcbm.config import TrainSettings
from fastcbm.data.class_list import NO_CLASSES, read_classes
from fastcbm.errors import InputError

DESCRIBED = [{"label": "A", "description": "Cats,  dogs"}, {"label": "food", "description": ""}]


@pytest.mark.parametrize(
    "given",
    ["pets,food", " pets , food, ", "pets，food", ["pets", "food"], {"pets": None, "food": ""}],
)
def test_names_are_read_however_they_are_typed(given):
    classes = read_classes(TrainSettings(classes=given).classes)
    assert (classes.labels, classes.descriptions) == (["pets", "food"], ["", ""])


@pytest.mark.parametrize("name", ["classes.csv", "classes.jsonl", "classes.xlsx"])
def test_a_file_gives_descriptions(tmp_path, name):
    classes = read_classes(str(files.save(str(tmp_path / name), DESCRIBED)))
    assert (classes.labels, classes.descriptions) == (["A", "food"], ["Cats, dogs", ""])
    assert classes.of(["food", "other", "A"]).descriptions == ["", "", "Cats, dogs"]


def test_a_text_file_has_a_name_on_each_line(tmp_path):
    (path := tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfpets, large\r\n\r\nfood\r\n")
    assert read_classes(str(path)).labels == ["pets, large", "food"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "pets,food\n"),
        ("a.json", '["pets", "food"]'),
        ("a.json", '{"pets": "", "food": ""}'),
    ],
)
def test_other_ways_to_save_a_list(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_classes(tmp_path / name).labels == ["pets", "food"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pets\nfood\n", "fields label and description"),
        ("label,meaning\na,Big cats\n", '"meaning"'),
    ],
)
def test_a_table_with_other_columns_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_classes(tmp_path / "a.csv")


def test_a_name_may_end_like_a_file_in_a_list():
    assert read_classes("python,data.json").labels == ["python", "data.json"]


@pytest.mark.parametrize(
    ("given", "message"),
    [("a,b,a", '"a" twice'), (" , ", "no class"), ("absent.csv", "does not exist")],
)
def test_a_bad_list_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        read_classes(given)


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["card_arrival", "Sci/Tech", "WrittenWork"], ["card arrival", "Sci Tech", "Written Work"]),
        (["खेल", "กีฬา", "好", "C++", "C#"], ["खेल", "กีฬา", "好", "C++", "C#"]),
        ([0, 1], None),
        (["0", "1"], None),
        (["A", "B", "C"], None),
        (["LABEL_0", "LABEL_1"], None),
        (["class1", "class2"], None),
        ([], None),
    ],
)
def test_only_names_that_are_words_have_a_meaning(labels, words):
    meanings = NO_CLASSES.of(labels).meanings
    assert (meanings and [texts[0] for texts in meanings]) == words
