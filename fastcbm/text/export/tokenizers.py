"""Our tokenizer's rules as files for Hugging Face's `tokenizers`, which many languages run."""

import json
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.config import NO_CLEANING
from fastcbm.text.export.markup import markup_replacements
from fastcbm.text.library_tokenizer import LibraryTokenizer
from fastcbm.text.tokenizer import INSIDE_WORD, UNKNOWN, VOWEL_POINTS, Tokenizer, TokenRules

# The kinds of csrc/text/unicode.h.
_LETTER, _SPACE, _ALONE, _SYMBOL, _ACCENT, _MARK, _DROPPED = range(7)
# A text loses its own private characters first. "#" itself would be split off as punctuation.
_MASKED_DIGIT, _NO_TOKEN = "\ue000", "\ue001"
_LONGEST_ASCII_WORD, _LONGEST_WORD = 100, 1000

Json = dict[str, Any]
Points = NDArray[np.bool_]

_classes = cache(_C.character_classes)


def _of_kind(*kinds: int) -> Points:
    return np.isin(_classes()[0], kinds)


def punctuation() -> Points:
    """Mark the code points that are always a word of their own, and no ideograph."""
    points = np.arange(len(_classes()[0]))
    return _of_kind(_ALONE) & ((points < 0x3400) | ((points >= 0xFE00) & (points <= 0xFFFF)))


def standing_alone() -> Points:
    """Mark the code points that are a word of their own in a vocabulary of words."""
    return _of_kind(_ALONE, _SYMBOL)


def _any_of(points: Points, negated: bool = False) -> str:
    points = points.copy()
    points[0xD800:0xE000] = False  # Surrogates are not in UTF-8.
    edges = np.flatnonzero(np.diff(points, prepend=False, append=False)).reshape(-1, 2)
    ranges = "".join(rf"\x{{{first:X}}}-\x{{{end - 1:X}}}" for first, end in edges.tolist())
    return f"[{'^' * negated}{ranges}]"


def _replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str, behavior: str = "Removed", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def _normalizers(rules: TokenRules) -> list[Json]:
    steps = [_replace(*pair) for pair in markup_replacements()] if rules.ignore_markup else []
    if rules.plain_forms:
        steps.append(_replace("\u200b", " "))
    steps.append(_replace(_any_of(_of_kind(_DROPPED)), ""))
    steps.append({"type": "NFKD" if rules.plain_forms else "NFD"})
    if rules.strip_accents:
        steps.append(_replace(_any_of(_of_kind(_ACCENT)), ""))
    if rules.pieces_anywhere:
        steps.append(_replace(VOWEL_POINTS, ""))
    if rules.lowercase:
        steps.append({"type": "Lowercase"})
    if rules.plain_forms and not rules.strip_accents:
        steps.append(_replace("i\u0307+", "i"))
    if not rules.strip_accents:
        steps.append({"type": "NFC"})
    if rules.cleaning.mask_digits:
        steps.append(_replace(r"[0-9](?=[0-9])|(?<=[0-9])[0-9]", _MASKED_DIGIT))
    return steps


def _pre_tokenizers(rules: TokenRules) -> list[Json]:
    dropped = _classes()[1] & rules.cleaning.drop_symbols
    alone = punctuation() if rules.pieces_anywhere else _of_kind(_ALONE)
    alone |= _of_kind(_SYMBOL) & (dropped | (not rules.wordpiece))
    others = _any_of(alone | _of_kind(_SPACE), negated=True)
    marks = _any_of(_of_kind(_ACCENT, _MARK))
    steps = [_split(f"{_any_of(alone)}{marks}*|{others}+", invert=True)]
    if rules.cleaning.drop_symbols:
        steps.append(_split(rf"\A{_any_of(dropped)}.*"))
    if stop_word := _stop_word(rules):
        steps.append(_split(rf"\A{stop_word}\z"))
    return steps


def _stop_word(rules: TokenRules) -> str:
    """Return a pattern for any of the stop words, or nothing if there are none."""
    split = replace(rules, lowercase=True, cleaning=NO_CLEANING).splitter().split
    words = sorted(set(split(" ".join(rules.cleaning.stop_words))))
    escaped = ("".join(rf"\x{{{ord(char):X}}}" for char in word) for word in words)
    return f"(?{'' if rules.lowercase else 'i'}:{'|'.join(escaped)})" if words else ""


def _padding(token: str) -> Json:
    return {
        "strategy": "BatchLongest",
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": token,
    }


def _file(normalizers: list[Json], pre_tokenizers: list[Json], model: Json, padding: str) -> Json:
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizers},
        "model": model,
        "padding": _padding(padding),
    }


def _library_tokenizer(tokenizer: LibraryTokenizer) -> Json:
    """Put what `Splitter.plain_texts` does before the `tokenizer`'s own steps."""
    rules, whole = tokenizer.rules, json.loads(tokenizer.definition)
    steps = [*_normalizers(rules), _replace(_MASKED_DIGIT, "#")]
    if rules.cleaning.drop_symbols:
        marks = _any_of(_of_kind(_ACCENT, _MARK))
        steps.append(_replace(f"{_any_of(_classes()[1])}{marks}*", " "))
    if stop_word := _stop_word(rules):
        inside = _any_of(_of_kind(_ALONE, _SPACE), negated=True)
        steps.append(_replace(f"(?<!{inside}){stop_word}(?!{inside})", " "))
    steps += [_replace(_any_of(_of_kind(_SPACE)) + "+", " "), _replace(r"\A | \z", "")]
    steps += filter(None, [whole.get("normalizer")])
    normalizer = {"type": "Sequence", "normalizers": steps}
    return whole | {"normalizer": normalizer, "padding": _padding(tokenizer.tokens[0])}


def network_tokenizer(tokenizer: Tokenizer) -> Json:
    """Return the network's `tokenizer` as a file of Hugging Face's `tokenizers`."""
    if isinstance(tokenizer, LibraryTokenizer):
        return _library_tokenizer(tokenizer)
    rules, vocabulary = tokenizer.rules, {token: at for at, token in enumerate(tokenizer.tokens)}
    for token, at in vocabulary.copy().items() if rules.cleaning.mask_digits else ():
        is_inside = rules.wordpiece and len(token) > 2 and token.startswith(INSIDE_WORD)
        prefix = INSIDE_WORD if is_inside else ""
        vocabulary[prefix + token.removeprefix(prefix).replace("#", _MASKED_DIGIT)] = at
    normalizers, steps = _normalizers(rules), _pre_tokenizers(rules)
    model: Json = {"type": "WordLevel", "vocab": vocabulary, "unk_token": UNKNOWN}
    if rules.wordpiece:
        # Theirs would give up a whole word for a character that it lacks, and ours does not.
        known = np.zeros(len(_classes()[0]), bool)
        singles = [token for token in vocabulary if len(token.removeprefix(INSIDE_WORD)) == 1]
        known[[ord(token[-1]) for token in singles]] = True
        steps.append(_split(_any_of(known, negated=True) + "+", "Isolated"))
        too_long = f"[0-9A-Za-z{_MASKED_DIGIT}]{{{_LONGEST_ASCII_WORD + 1},}}"
        normalizers.append(_replace(too_long, _NO_TOKEN))
        model |= {
            "type": "WordPiece",
            "continuing_subword_prefix": "" if rules.pieces_anywhere else INSIDE_WORD,
            "max_input_chars_per_word": _LONGEST_WORD,
        }
    return _file(normalizers, steps, model, tokenizer.tokens[0])


def character_tokenizer(rules: TokenRules) -> Json:
    """Return the tokenizer file for an n-gram branch that reads by these `rules`.

    An id is twice a code point, plus one if the character continues a word.
    """
    vocabulary: dict[str, int] = {}
    # What Unicode has not assigned, above its first two planes, is left unknown.
    symbols = _of_kind(_SYMBOL) & (np.arange(len(_classes()[0])) < 0x32400)
    starting = _of_kind(_LETTER, _ALONE, _ACCENT, _MARK) | symbols
    for prefix, points in ("", starting), (INSIDE_WORD, _of_kind(_LETTER, _ACCENT, _MARK)):
        vocabulary |= {
            prefix + chr(point): 2 * point + bool(prefix)
            for point in np.flatnonzero(points).tolist()
        }
        vocabulary[prefix + _MASKED_DIGIT] = 2 * ord("#") + bool(prefix)
    vocabulary |= {"[PAD]": 0, UNKNOWN: 2 * 0xFFFD}
    model = {
        "type": "BPE",
        "vocab": vocabulary,
        "merges": [],
        "unk_token": UNKNOWN,
        "continuing_subword_prefix": INSIDE_WORD,
    }
    return _file(_normalizers(rules), _pre_tokenizers(rules), model, "[PAD]")
