"""Fits the English encoder to the language of some texts, as WECHSEL does (Minixhofer et al. 2022).

The layers stay as they are. The table gets a row for each common word of that language: a weighted
mean of the rows of the English words that mean most nearly the same.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import xxhash

from fastcbm.branches.network.compact import Projection
from fastcbm.branches.network.encoder import Encoder
from fastcbm.errors import FastcbmError
from fastcbm.probabilities import softmax
from fastcbm.progress import Progress
from fastcbm.teachers.translations import MODEL, WORDS_AT_ONCE, Translations
from fastcbm.text.batch import Floats, Texts
from fastcbm.text.embeddings import shared_tokens
from fastcbm.text.scripts import is_written_in, scripts_of
from fastcbm.text.tokenizer import INSIDE_WORD, UNKNOWN, Tokenizer, TokenRules
from fastcbm.text.word_lists import common_words, languages_of

SAMPLED_TEXTS, SAMPLED_CHARACTERS = 2000, 2000
# In English, some nine in ten letters are in words that the vocabulary has whole. Jargon and typos
# leave fewer, and short German or Spanish texts can reach six.
_SURELY_ENGLISH, _PERHAPS_ENGLISH, _MOST_FOREIGN_TEXTS = 0.85, 0.6, 0.2
_MOSTLY_ASCII, _ONLY_ASCII = 0.8, 0.995
LISTED_WORDS, LISTED_WORDS_AND_PIECES, MOST_WORDS_OF_THE_TEXTS = 32_768, 49_152, 16_384
_LONGEST_WORD, _TEMPERATURE = 30, 0.1
WIDTH = 128  # Means of neighbours lose nothing at a third of the English table's width.
_PLAIN = TokenRules(plain_forms=True, ignore_markup=True)
_RULES = TokenRules(wordpiece=True, pieces_anywhere=True)


class Language:
    """The language of a `sample` of texts, as far as the `english` encoder needs to know it.

    Attributes
    ----------
    is_english : bool
        Whether the texts are English.
    needs_table : bool
        Whether the encoder needs a table for them. Codes and names in plain ASCII do without.
    """

    def __init__(self, english: Encoder, sample: Sequence[str]) -> None:
        sample = sample[:: -(-len(sample) // SAMPLED_TEXTS) or 1]
        self._english, self._sample = english, [text[:SAMPLED_CHARACTERS] for text in sample]
        whole, in_ascii = self._shares_of_letters()
        self._shares = {} if whole >= _SURELY_ENGLISH else languages_of(self._sample, _PLAIN)
        foreign = sum(share for code, share in self._shares.items() if code != "en")
        is_likely = max(whole, self._shares.get("en", 0)) >= _PERHAPS_ENGLISH
        self.is_english = is_likely and in_ascii >= _MOSTLY_ASCII and foreign < _MOST_FOREIGN_TEXTS
        is_codes = in_ascii >= _ONLY_ASCII and foreign < _MOST_FOREIGN_TEXTS
        self.needs_table = not (self.is_english or is_codes)

    def _shares_of_letters(self) -> tuple[float, float]:
        """Return the share that is in words which the encoder has whole, and that in ASCII ones."""
        words = _PLAIN.splitter().count_words(self._sample)
        letters = {word: n * len(word.encode()) for word, n in words.items() if word[0].isalpha()}
        if not (total := sum(letters.values())):
            return 1, 1
        in_ascii = {word: size for word, size in letters.items() if word.isascii()}
        whole = sum(in_ascii[word] for word in in_ascii.keys() & self._english.tokenizer.tokens)
        return whole / total, sum(in_ascii.values()) / total

    def encoder(
        self, texts: Texts, progress: Progress, names: str = "", rules: TokenRules = _PLAIN
    ) -> Encoder | None:
        """Return an encoder for this language, or None if its model cannot be downloaded.

        It also knows the classes' `names`, and the words that two `texts` have under the `rules`.
        """
        if not self.needs_table:
            return self._english
        tokens = self._english.tokenizer.tokens
        rows = [at for at, x in enumerate(tokens) if x.isascii() and not x.startswith(INSIDE_WORD)]
        rows.remove(self._english.tokenizer.unknown_id)
        foreign = self._shares.keys() - {"en"}
        language = f"in {', '.join(self._shares)}" if foreign else "not English"
        progress.report(
            f"These texts are {language}, so the encoder learns their words from {MODEL}. "
            "The first time, that downloads 480 MB."
        )
        try:
            translations = Translations([tokens[row] for row in rows], progress)
        except FastcbmError as error:
            progress.note(
                f"{error} Without it, nothing is known of these texts' language. With it, a few "
                "hundred labels give about 4 points more accuracy, and class names can stand in."
            )
            return None
        words_of_texts = rules.splitter().split(names) + shared_tokens(rules, texts)[1:]
        groups = self._vocabulary(translations, words_of_texts)
        parts = [
            group[at:][:WORDS_AT_ONCE]
            for group in groups
            for at in range(0, len(group), WORDS_AT_ONCE)
        ]
        table, english = [], self._english.embeddings[rows]
        for number, words in enumerate(parts):
            progress.stage("Learning the language's words", number, len(parts))
            found = translations.outputs(words)
            weights = softmax(np.divide(found["cosines"], _TEMPERATURE, dtype=np.float32))
            table.append(np.einsum("wn,wne->we", weights, english[found["places"]]))
        # The groups take turns, so that the table runs roughly from common tokens to rare ones.
        order = np.concatenate([np.arange(len(group)) for group in groups]).argsort(kind="stable")
        words = list(chain.from_iterable(groups))
        return self._with_table([words[at] for at in order], np.vstack(table)[order])

    def _vocabulary(self, translations: Translations, words_of_texts: list[str]) -> list[list[str]]:
        """Return groups of tokens. The first are the same in each run, and so are cached."""
        split, seen = _RULES.reading_as(_PLAIN).splitter().split, {UNKNOWN}

        def new(spellings: Iterable[str], most: int) -> list[str]:
            group: list[str] = []
            for words in map(split, spellings):
                if len(group) >= most:
                    break
                if len(words) == 1 and len(words[0]) <= _LONGEST_WORD and words[0] not in seen:
                    group += words
                    seen.update(words)
            return group

        groups, total = [new(map(chr, range(128)), 128)], sum(self._shares.values())
        for code, share in self._shares.items():
            parts = round(share / total * LISTED_WORDS / WORDS_AT_ONCE)
            groups.append(new(common_words(code), max(1, parts) * WORDS_AT_ONCE))
        scripts = scripts_of([self._sample], _PLAIN)
        pieces = (piece for piece in translations.pieces() if is_written_in(scripts, piece))
        groups.append(new(pieces, LISTED_WORDS_AND_PIECES - len(seen)))
        groups.append(new(words_of_texts, MOST_WORDS_OF_THE_TEXTS))
        characters = sorted(set("".join(seen)))  # With these, no known letter ends a word's pieces.
        return [*groups, new(characters, len(characters))]

    def _with_table(self, tokens: list[str], table: Floats) -> Encoder:
        english, networks = self._english, self._english.networks
        table = np.vstack([english.embeddings[english.tokenizer.unknown_id], table])
        projection = Projection(table, networks["paper"].config, networks["paper"].weights)
        narrow = {
            size: replace(one, weights=projection.weights(one.config, one.weights, WIDTH))
            for size, one in networks.items()
        }
        identity = xxhash.xxh3_128_hexdigest("\n".join([english.fingerprint, *tokens]).encode())
        tokenizer = Tokenizer([UNKNOWN, *tokens], _RULES)
        return Encoder(tokenizer, projection.table(table, WIDTH), narrow, identity)
