"""Tests compatibility forms and markup, and which models read them."""

import html
import unicodedata
from dataclasses import replace
from html.entities import html5
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import keyword_texts

import fastcbm
from fastcbm.text.tokenizer import TokenRules

TODAY = TokenRules(plain_forms=True, ignore_markup=True)
split, split_as_stored = TODAY.splitter().split, TokenRules().splitter().split


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("\uff37ho\u3000ﬁnds \uff14２\uff1f ｶﾞ", "who finds 42? ガ"),
        ("one\u200btwo soft\xadly", "one two softly"),
        ("İzmir i\u0307znik ż", "izmir iznik ż"),
        ('<div class="a>b" id=c><p>one</p>two<br/>three<BR >four</div>', "one two three four"),
        ("<b>W</b>ho<!-- <p> a -->le <td nowrap>x<o:p>", "whole x"),
        ("<!DOCTYPE html><script>if (a<b) c</SCRIPT>x<style a='1 < 2'>p {}</style>y", "x y"),
        ("the <script> tag", "the tag"),
        ("caf&eacute;&nbsp;it&#39;s&#x41;&#146;", "café it'sA\u2019"),
        ("&lt;b&gt; &amp;lt;", "<b> &lt;"),
    ],
)
def test_a_text_reads_as_its_plain_form(text, plain):
    assert split(text) == split_as_stored(plain) != split_as_stored(text)


@pytest.mark.parametrize(
    "text",
    [
        "a < b > c, I <3 you >_<",
        "if a<b and c>d, or x<y then>",
        "Ann <ann@example.com> <https://example.com> <see the note>",
        "AT&T; R&D &#; &#x110000; &#99999999999; &" + "a" * 40 + ";",
        "<!-- open <p class='open",
        "<",
        "&",
    ],
)
def test_what_only_looks_like_markup_stays(text):
    assert split(text) == split_as_stored(text)


def test_entities_read_as_python_reads_them():
    names = [name for name, text in html5.items() if name.endswith(";") and len(text) == 1]
    plain = replace(TODAY, ignore_markup=False).splitter().split
    for name in [*names, *(f"#{number};" for number in range(32, 300))]:
        assert split(f"a&{name}b") == plain(html.unescape(f"a&{name}b")), name


def test_every_character_reads_as_its_nfkc():
    # Python may know newer characters than Unicode 14, but a character's NFKC never changes.
    older = (c for c in map(chr, range(0x30000)) if unicodedata.ucd_3_2_0.category(c) != "Cn")
    characters = [c for c in older if not unicodedata.is_normalized("NFKC", c)]
    text = " ".join(f"a{character}b" for character in characters)
    plain = replace(TODAY, ignore_markup=False).splitter().split
    assert plain(text) == split_as_stored(unicodedata.normalize("NFKC", text))


@pytest.fixture(scope="module")
def trained(model_path):
    return fastcbm.load(model_path)


def test_both_branches_follow_the_rules_and_spans_are_of_the_original(trained):
    text = '<p class="ﬁrst">Where is\u200bmy <i>\uff50arce&#108;</i>?</p>'
    scores = trained.predict_proba([text, "Where is my parcel?"])
    assert scores[0].tolist() == scores[1].tolist()
    (span,) = trained.explain([text])[0]["spans"]
    assert span["text"] == text[span["start"] : span["end"]] == "\uff50arce&#108;"


@given(st.lists(st.sampled_from([*"<>&;½…ﷺ ", "<b>", "&amp;", "parcel", "refund"])).map("".join))
def test_spans_lie_apart_in_the_text(trained, text):
    spans = sorted((s["start"], s["end"]) for s in trained.explain([text])[0]["spans"] or [])
    edges = [0, *np.ravel(spans), len(text)]
    assert edges == sorted(edges)


def test_a_model_that_was_trained_on_markup_keeps_it():
    tags = ["<h1>", "<pre>"] * 30
    classifier = fastcbm.Classifier(arch="ngram").fit(keyword_texts(tags), tags)
    assert classifier.predict(["<pre> w1", "<h1> w1"]).tolist() == ["<pre>", "<h1>"]


def test_a_stray_tag_does_not_count_as_markup(example, tiny):
    texts, labels = [*example[0], "<br>"], [*example[1], "bug"]
    model = fastcbm.Classifier(**tiny | {"epochs": 1}).fit(texts, labels, valid=example).model
    assert model.branches["network"].tokenizer.rules == model.branches["ngram"].rules == TODAY


def test_a_stored_model_keeps_its_rules_when_it_is_trained_on(example):
    old = Path(__file__).with_name("fixtures") / "format-1.fcbm"
    model = fastcbm.Classifier(init=old, epochs=1).fit(*example).model
    assert (
        model.branches["network"].tokenizer.rules == model.branches["ngram"].rules == TokenRules()
    )
