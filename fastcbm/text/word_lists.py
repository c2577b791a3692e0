"""The languages of some texts, and their commonest words, by the lists of `wordfreq`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from fastcbm.text.scripts import is_written_in, scripts_of
from fastcbm.text.tokenizer import VOWEL_POINTS, TokenRules

_WORDS_OF_A_TEXT, _LEAST_KNOWN, _LEAST_SHARE = 50, 0.25, 0.05
_TYPICAL_WORDS = 1000
_UNKNOWN_CENTIBELS = 750  # A list has the words down to 600 centibels, or one in a million.
_ENGLISH_CENTIBELS = 300  # A text of a word or two could be in many languages, and English leads.


def _by_frequency(language: str) -> list[list[str]]:
    """Return the words of each frequency. Those at place `n` make up 10 ** (-n / 100) of a text."""
    import wordfreq

    return wordfreq.read_cBpack(wordfreq.available_languages("small")[language])


def languages_of(texts: Sequence[str], rules: TokenRules) -> dict[str, float]:
    """Return the share of the `texts` that is in each language, by its code, commonest first.

    Rare languages are left out, and so are those that have no list.
    """
    import wordfreq

    split, numbers = rules.for_words.splitter().split, dict[str, int]()
    unpointed = (re.sub(VOWEL_POINTS, "", text) for text in texts)
    found = [[word for word in split(text) if word[0].isalpha()] for text in unpointed]
    found = [words[:_WORDS_OF_A_TEXT] for words in found if words]
    ids = np.array([numbers.setdefault(word.casefold(), len(numbers)) for word in chain(*found)])
    if not found:
        return {}
    lengths, codes = np.array(list(map(len, found))), sorted(wordfreq.available_languages("small"))
    rarity = np.full((len(codes), len(numbers)), _UNKNOWN_CENTIBELS, np.int32)
    for row, code in zip(rarity, codes, strict=True):
        listed = _by_frequency(code)
        # A list has strays from other scripts. The Chinese one has every Thai letter.
        scripts = scripts_of([list(islice(chain.from_iterable(listed), _TYPICAL_WORDS))], rules)
        possible = {word for word in numbers if is_written_in(scripts, word[0])}
        for centibels, words in enumerate(listed):
            row[[numbers[word] for word in possible.intersection(words)]] = centibels
    starts = lengths.cumsum() - lengths
    totals = np.add.reduceat(rarity[:, ids], starts, axis=1)
    totals[codes.index("en")] -= _ENGLISH_CENTIBELS
    likeliest = totals.argmin(axis=0)
    is_known = rarity[likeliest.repeat(lengths), ids] < _UNKNOWN_CENTIBELS
    is_sure = np.add.reduceat(is_known, starts, dtype=int) >= _LEAST_KNOWN * lengths
    counts = Counter(likeliest[is_sure].tolist()).most_common()
    return {codes[at]: n / len(found) for at, n in counts if n >= _LEAST_SHARE * len(found)}


def common_words(language: str) -> Iterator[str]:
    """Yield the words of a `language`, commonest first."""
    for word in chain.from_iterable(_by_frequency(language)):
        # The lists are case-folded, which goes further than our lowercase.
        yield word[:-1] + "ς" if word.endswith("\N{GREEK SMALL LETTER SIGMA}") else word
        if language == "de" and "ss" in word:
            yield word.replace("ss", "ß")
