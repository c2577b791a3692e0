"""Tests how the language of some texts is found, and how the encoder is fitted to it."""

import os
from dataclasses import replace

import numpy as np
import pytest
from onnx_runs import exported

import fastcbm
from fastcbm.branches.network.encoder import shipped_encoder
from fastcbm.errors import FastcbmError, InputError
from fastcbm.progress import SILENT
from fastcbm.teachers.translations import Translations
from fastcbm.text.scripts import ids_in, scripts_of
from fastcbm.text.tokenizer import UNKNOWN, Tokenizer, TokenRules
from fastcbm.text.word_lists import common_words, languages_of
from fastcbm.training import languages, plan
from fastcbm.training.pretraining import run as pretraining

RULES = TokenRules(plain_forms=True)
SENTENCES = {
    "de": "Die Regierung hat gestern ein neues Gesetz beschlossen.",
    "ru": "Правительство вчера приняло новый закон.",
    "ja": "政府は昨日、新しい法律を決めました。",
    "es": "El gobierno aprobó ayer una nueva ley.",
}
# No word that tells the class is in both.
TRAINING = {"Das Spiel war gut": "Sport", "Ein Tor für das Team": "Sport"}
TRAINING |= {"Der Minister war da": "Politik", "Ein Gesetz für das Land": "Politik"}
TEST = {"Trainer und Spieler": "Sport", "Fußball": "Sport"}
TEST |= {"Regierung und Partei": "Politik", "Der Präsident": "Politik"}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def multilingual(monkeypatch, cache):
    """Use the real multilingual model, on only the commonest words of each language."""
    try:
        Translations([], SILENT)
    except FastcbmError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    english = shipped_encoder()
    common = english.tokenizer.keeping(range(4000))
    english = replace(english, tokenizer=common, embeddings=english.embeddings[:4000])
    for module in plan, pretraining:
        monkeypatch.setattr(module, "shipped_encoder", lambda: english)
    monkeypatch.setattr(languages, "LISTED_WORDS", 2048)
    monkeypatch.setattr(languages, "LISTED_WORDS_AND_PIECES", 2300)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))


def test_each_text_counts_for_its_own_language():
    texts = [*SENTENCES.values(), SENTENCES["de"], "12 :)", "ხვალ წვიმა იქნება"]
    assert languages_of(texts, RULES) == {"de": 2 / 6, "ru": 1 / 6, "ja": 1 / 6, "es": 1 / 6}
    assert languages_of(["12 :)"], RULES) == {}
    assert languages_of(["spam ham"], RULES) == {"en": 1}


def test_thai_has_no_list_and_vowel_points_hide_no_language():
    assert languages_of(["พรุ่งนี้ฝนจะตกหนัก"], RULES) == {}
    assert languages_of(["ذَهَبَ الوَلَدُ إِلَى المَدْرَسَةِ"], RULES) == {"ar": 1}


@pytest.mark.parametrize(
    ("text", "needs_table"),
    [("ನಾಳೆ ಭಾರಿ ಮಳೆ ಬರಲಿದೆ via @user http://t.co/news", True), ("xkq-881 zvt4 kubernetes", False)],
)
def test_only_texts_beyond_english_and_codes_need_a_table(text, needs_table):
    assert languages.Language(shipped_encoder(), [text]).needs_table == needs_table


@pytest.mark.filterwarnings("error:Cannot reach")
def test_ngrams_download_nothing_for_a_blank_row():
    model = fastcbm.Classifier(arch="ngram").fit([*TRAINING, "Wer?"], [*TRAINING.values(), None])
    assert model.predict([*TRAINING]).tolist() == [*TRAINING.values()]


def test_listed_words_are_spelt_as_people_write_them():
    assert "straße" in common_words("de")
    assert "κόσμος" in common_words("el")


def test_english_jargon_is_english():
    jargon = ["hyperparameter autoscaling for the kubernetes sidecar is broken"]
    assert languages.Language(shipped_encoder(), jargon).is_english


def test_short_german_is_not_english():
    assert not languages.Language(shipped_encoder(), [*TRAINING]).is_english


def test_a_table_keeps_the_tokens_of_the_texts_scripts():
    scripts = scripts_of([["привет мир " * 3] * 400 + ["ω"]], RULES)
    tokens = [UNKNOWN, "мир", "##ир", "world", "w", "##w", "ωμ", "!", "😀", "中"]
    kept = ids_in(scripts, Tokenizer(tokens, TokenRules(wordpiece=True)))
    assert [tokens[at] for at in kept] == [UNKNOWN, "мир", "##ир", "w", "##w", "!", "😀"]


def test_pieces_may_stand_anywhere_and_span_ideographs():
    tokens = [UNKNOWN, "bundes", "regierung", "en", "政府", "政", "は", "、"]
    tokenizer = Tokenizer(tokens, TokenRules(wordpiece=True, pieces_anywhere=True))
    texts = ("Bundesregierungen 政府は、政?",)
    found = tokenizer.encode(texts)
    assert found.ids.tolist() == [1, 2, 3, 4, 6, 7, 5, 0]
    words, _ = tokenizer.weigh_words(texts, np.ones(8, np.float32), found.offsets, 1)
    spans = [(texts[0][start:end], weight) for start, end, weight in words.tolist()]
    assert tokenizer.encode(["bun\u064e\u0640des"]).ids.tolist() == [1]
    assert spans[:3] == [("Bundesregierungen", 3), ("政府", 1), ("は", 1)]


def test_without_a_network_it_trains_and_says_what_is_missing():
    with pytest.warns(UserWarning, match="Cannot reach.*points more accuracy"):
        model = fastcbm.Classifier(size="small", epochs=1).fit([*TRAINING], [*TRAINING.values()])
    assert model.predict([*TRAINING]).tolist() == [*TRAINING.values()]
    with pytest.raises(InputError, match="download the multilingual model"):
        fastcbm.Classifier(classes=["Спорт", "Политика"]).fit()


def test_a_few_labels_carry_over_to_words_that_no_text_had(multilingual, tmp_path):
    labels = [["Sport", "Politik"].index(name) for name in TRAINING.values()]
    texts = [f"{text} {secret}" for text, secret in zip(TRAINING, ["quorvex", *"..."], strict=True)]
    texts = [text + " 4711081599" for text in texts]
    fastcbm.Classifier(size="small", mask_digits=True).fit(texts, labels).save(tmp_path / "model")
    model = fastcbm.load(tmp_path / "model", precision="fp32")
    assert model.predict([*TEST]).tolist() == [0, 0, 1, 1]
    assert "multilingual" in model.model.training.encoder
    assert {"quorvex", "4711081599"}.isdisjoint(model.model.branches["network"].tokenizer.tokens)
    asked = [*TEST, "Regierungsspieler, heute!", "Spi\u064eel 12", ""]
    scores = exported(model, tmp_path / "model.onnx")(asked)
    np.testing.assert_allclose(scores, model.predict_proba(asked), atol=1e-4)


def test_names_alone_work_in_another_language(multilingual):
    classes = {"Sport": "Es geht um ein Spiel", "Politik": "Es geht um den Staat"}
    model = fastcbm.Classifier(classes=classes, size="small").fit()
    assert model.predict([*TEST]).tolist() == [*TEST.values()]


def test_pretraining_takes_a_teacher_and_a_start_of_the_language(multilingual, tmp_path):
    settings = fastcbm.config.PretrainSettings(size="small", epochs=1)
    encoder = pretraining.pretrain_to_file([*TRAINING], tmp_path / "encoder", settings)
    assert "multilingual" in encoder.networks["small"].teachers[0]
    model = fastcbm.Classifier(encoder=tmp_path / "encoder", size="small")
    model.fit([*TRAINING], [*TRAINING.values()])
    assert model.predict([*TEST]).tolist() == [*TEST.values()]
