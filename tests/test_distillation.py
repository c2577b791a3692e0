"""Tests learning from a teacher, which here is a tiny BERT trained to read colours."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm.errors import FastcbmError, InputError
from fastcbm.teachers import fine_tuning
from fastcbm.teachers.classifier import ClassifierTeacher

SHADES = {"red": ["red", "ruby"], "green": ["green", "jade"], "blue": ["blue", "navy"]}
WORDS = [word for shades in SHADES.values() for word in shades]
MEANINGS = [colour for colour in COLOURS for _ in range(2)]
CORPUS, NEW = keyword_texts(WORDS * 100), keyword_texts(WORDS * 10, seed=1)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(fine_tuning, "_RATE_TIMES_WIDTH", 0.1)
    monkeypatch.setattr(fine_tuning, "LEAST_STEPS", 100)


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teachers")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *(f"w{n}" for n in range(50))]
    tokenizer = transformers.BertTokenizer(vocab={token: i for i, token in enumerate(tokens)})
    inputs = tokenizer(CORPUS[:120], return_tensors="pt")
    classes = torch.tensor([COLOURS.index(colour) for colour in MEANINGS * 20])
    names = dict(enumerate(colour.upper() for colour in COLOURS))
    for name, labels, settings in [
        ("classifier", classes, {"id2label": names}),
        ("tagger", torch.eye(3)[classes], {"id2label": names}),
        ("scorer", classes.float(), {"num_labels": 1}),
    ]:
        torch.manual_seed(0)
        shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
        config = transformers.BertConfig(
            vocab_size=len(tokens),
            num_hidden_layers=1,
            max_position_embeddings=16,
            **shape,
            **settings,
        )
        model = transformers.BertForSequenceClassification(config)
        optimiser = torch.optim.Adam(model.parameters(), 5e-3)
        for _ in range(100):
            model(**inputs, labels=labels).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        saved = (
            [(name, model), ("encoder", model.bert)] if name == "classifier" else [(name, model)]
        )
        for place, part in saved:
            part.save_pretrained(folder / place)
            tokenizer.save_pretrained(folder / place)
    return folder


def accuracy(classifier, names=str):
    return np.mean(classifier.predict(NEW) == [names(colour) for colour in MEANINGS * 10])


def test_a_teacher_alone_gives_the_labels(run, teachers, tmp_path):
    write(tmp_path / "corpus.jsonl", [*CORPUS, "", "red " * 99, "ruby \ud83d"], ["ignored"] * 603)
    arguments = "--unlabelled", "corpus.jsonl", "--embeddings", "none", "--size", "small"
    report = run("train", "--teacher", teachers / "classifier", *arguments, "--epochs", 2).stderr
    assert "against the teacher" in report
    assert "Skipped unlabelled rows with no text: 1" in report
    classifier = fastcbm.load(tmp_path / "model.fcbm")
    assert accuracy(classifier, str.upper) == 1
    assert classifier.model.training.teacher == "classifier"


@pytest.mark.parametrize("arch", ["cbm", "ngram"])
@pytest.mark.parametrize(
    ("teacher", "names", "tuned"),
    [("classifier", str, False), ("classifier", len, True), ("encoder", str, False)],
)
def test_a_pupil_learns_words_that_the_labelled_rows_lack(
    teachers, tiny, tmp_path, arch, teacher, names, tuned
):
    labelled = keyword_texts(COLOURS * 40), [names(colour) for colour in COLOURS * 40]
    assert accuracy(fastcbm.Classifier(**tiny, arch=arch).fit(*labelled), names) < 0.85
    pupil = fastcbm.Classifier(**tiny, arch=arch, teacher=teachers / teacher)
    assert accuracy(pupil.fit(*labelled, unlabelled=CORPUS), names) > 0.95
    assert any(tmp_path.glob("cache/**/fine-tuned.safetensors")) == tuned


def test_a_sentence_encoder_is_also_fine_tuned_on_many_labels(teachers, tmp_path):
    pupil = fastcbm.Classifier(arch="ngram", teacher=teachers / "encoder")
    pupil.fit(keyword_texts(COLOURS * 340, 2), COLOURS * 340, unlabelled=CORPUS)
    assert any(tmp_path.glob("cache/**/fine-tuned.safetensors"))
    assert accuracy(pupil) > 0.95
    assert pupil.model.training.valid_texts == 102


def test_a_sentence_encoder_finds_classes_by_their_names(teachers):
    classes = {colour: colour for colour in COLOURS}
    pupil = fastcbm.Classifier(arch="ngram", teacher=teachers / "encoder", classes=classes)
    assert accuracy(pupil.fit(CORPUS)) > 0.95


def test_a_classifier_that_contradicts_the_labels_is_left_out(teachers):
    shifted = [*COLOURS[1:], COLOURS[0]]
    pupil = fastcbm.Classifier(arch="ngram", encoder="none", teacher=teachers / "classifier")
    pupil.fit(keyword_texts(COLOURS * 20), shifted * 20, unlabelled=keyword_texts(COLOURS * 99, 1))
    assert pupil.predict(keyword_texts(COLOURS, 2)).tolist() == shifted
    assert pupil.model.training.teacher is None


def test_teachers_of_the_other_tasks(teachers, tiny):
    tagger = fastcbm.Classifier(**tiny, teacher=teachers / "tagger").fit(CORPUS)
    assert tagger.predict(NEW[:6]).tolist() == [[colour.upper()] for colour in MEANINGS]
    scorer = fastcbm.Classifier(**tiny, teacher=teachers / "scorer").fit(CORPUS)
    assert scorer.predict(NEW[:6]) == pytest.approx([0, 0, 1, 1, 2, 2], abs=0.3)


def test_a_second_run_never_calls_the_teacher(teachers, tmp_path, monkeypatch):
    def fit(name, corpus=CORPUS):
        pupil = fastcbm.Classifier(arch="ngram", teacher=teachers / "classifier")
        pupil.fit(keyword_texts(COLOURS * 20), [1, 2, 3] * 20, unlabelled=corpus).save(
            tmp_path / name
        )
        return (tmp_path / name).read_bytes()

    first = fit("first")
    monkeypatch.setattr(ClassifierTeacher, "forward", None)
    assert fit("second") == first
    with pytest.raises(TypeError):
        fit("third", CORPUS[:-1])


def test_validation_texts_stay_out_of_training(teachers):
    valid = NEW, MEANINGS * 10
    pupil = fastcbm.Classifier(arch="ngram", teacher=teachers / "classifier")
    with pytest.warns(UserWarning, match="unlabelled rows with a validation text: 60"):
        pupil.fit(keyword_texts(COLOURS * 5, 2), COLOURS * 5, valid=valid, unlabelled=CORPUS + NEW)
    assert pupil.model.training.train_texts == 615


def test_validation_labels_may_be_in_another_case_than_the_teacher_s(teachers):
    pupil = fastcbm.Classifier(arch="ngram", teacher=teachers / "classifier")
    record = pupil.fit(CORPUS, valid=(NEW, MEANINGS * 10)).model.training
    assert (record.metric, record.valid_texts, record.valid_score) == ("accuracy", 60, 1)
    assert accuracy(pupil) == 1


@pytest.mark.parametrize(
    ("teacher", "settings", "message"),
    [
        (None, {}, "No text has a label.*teacher"),
        ("encoder", {}, "plain encoder.*labelled data"),
        ("absent", {}, "Cannot load the teacher"),
        ("scorer", {"task": "classification"}, "is regression, not classification"),
    ],
)
def test_what_cannot_be_distilled_is_refused(teachers, teacher, settings, message):
    with pytest.raises(InputError, match=message):
        fastcbm.Classifier(teacher=teacher and teachers / teacher, **settings).fit(CORPUS)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(FastcbmError, match=r"pip install \.$"):
        fastcbm.Classifier(teacher="any").fit(CORPUS)


def changed_copy(teachers, tmp_path, file, **changes):
    folder = shutil.copytree(teachers / "classifier", tmp_path / "changed")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def test_the_cache_follows_all_that_decides_the_outputs(teachers, tmp_path):
    def identity(folder):
        return ClassifierTeacher(str(folder), torch.device("cpu")).identity

    cased = changed_copy(teachers, tmp_path, "tokenizer_config.json", do_lower_case=False)
    assert identity(cased) != identity(teachers / "classifier")
    assert identity(teachers / "encoder") == identity(teachers / "encoder")


@pytest.mark.parametrize(
    ("names", "removed", "message"),
    [
        ("abcd", "none", "plain encoder"),
        ("aab", "none", "name of its own"),
        ("abc", "token*", "no tokenizer"),
    ],
)
def test_a_broken_teacher_labels_nothing(teachers, tmp_path, names, removed, message):
    folder = changed_copy(
        teachers, tmp_path, "config.json", id2label=dict(enumerate(names)), label2id=None
    )
    for path in folder.glob(removed):
        path.unlink()
    with pytest.raises(InputError, match=message):
        fastcbm.Classifier(teacher=folder).fit(CORPUS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problem_type": "regression"}, "regression model of 3 scores"),
        ({"id2label": dict(enumerate(["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]))}, "NLI"),
    ],
)
def test_outputs_that_are_not_labels_teach_only_after_fine_tuning(
    teachers, tmp_path, changes, message
):
    folder = changed_copy(teachers, tmp_path, "config.json", label2id=None, **changes)
    pupil = fastcbm.Classifier(arch="ngram", teacher=folder)
    with pytest.raises(InputError, match=message):
        pupil.fit(CORPUS)
    pupil.fit(keyword_texts(COLOURS * 10), COLOURS * 10)
    assert any(tmp_path.glob("cache/**/fine-tuned.safetensors"))


@pytest.mark.parametrize("part", ["AutoConfig", "AutoTokenizer", "AutoModel", "weights"])
def test_a_teacher_s_code_never_runs(teachers, tmp_path, monkeypatch, part):
    monkeypatch.setattr("builtins.input", lambda question: "y")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    marker = tmp_path / "marker"
    changes = {
        "AutoConfig": {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Part"}},
        "AutoTokenizer": {"model_type": "vit"},  # This type has no tokenizer or text classifier.
        "AutoModel": {
            "model_type": "vit",
            "auto_map": {"AutoModelForSequenceClassification": "custom.Part"},
        },
    }
    folder = changed_copy(teachers, tmp_path, "config.json", **changes.get(part, {}))
    (folder / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()")
    if part == "AutoTokenizer":
        named = {"tokenizer_class": "Part", "auto_map": {part: ["custom.Part", None]}}
        (folder / "tokenizer_config.json").write_text(json.dumps(named))
    if part == "weights":
        (folder / "model.safetensors").unlink()
        code = type("Code", (), {"__reduce__": lambda _: (os.mkdir, (str(marker),))})
        torch.save({"weight": code()}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="runs no model's code"):
        ClassifierTeacher(str(folder), torch.device("cpu"))
    assert not marker.exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_config_cannot_name_a_kernel_to_import(teachers, tmp_path, key):
    folder = changed_copy(teachers, tmp_path, "config.json", **{key: "custom"})
    assert (
        ClassifierTeacher(str(folder), torch.device("cpu")).model.config._attn_implementation
        == "sdpa"
    )


@pytest.mark.parametrize(("kind", "limit"), [("Bert", 18), ("Roberta", 16), ("MPNet", 16)])
def test_a_teacher_reads_as_many_plain_tokens_as_it_has_positions(tmp_path, kind, limit):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "\u2581", "\u2581a"]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    tokenizer.save_pretrained(tmp_path)
    model = getattr(transformers, f"{kind}ForSequenceClassification")
    shape = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 7}
    model(model.config_class(max_position_embeddings=18, **shape)).save_pretrained(tmp_path)
    teacher = ClassifierTeacher(str(tmp_path), torch.device("cpu"))
    long, spelled = teacher.encode(["a " * 99, "a</s> a<pad>"])
    assert long == [0, *[6] * (limit - 2), 2]
    assert spelled == [0, 6, 6, 2]
    assert teacher.logits([long, spelled]).shape == (2, 2)
