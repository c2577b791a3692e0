"""The vocabulary that a training run uses, and the vectors that it starts from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastcbm.errors import InputError
from fastcbm.records.files import check_readable
from fastcbm.text.hub_table import read_hub_table
from fastcbm.text.tokenizer import INSIDE_WORD, UNKNOWN, Tokenizer, TokenRules
from fastcbm.text.vector_file import read_vectors

ALIASES = {"minilm": "sentence-transformers/all-MiniLM-L6-v2"}
RANDOM_WIDTH = 300
MAX_TRAINING_WORDS = 200_000
MAX_OTHER_WORDS = 50_000
# Every table gets the same spread, so that one learning rate suits them all.
PRETRAINED_STD = 1.0
RANDOM_STD = 0.1

_VECTOR_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".zip")

Table = NDArray[np.float32]
TextBatches = Iterable[Sequence[str]]


def starting_embeddings(
    source: str, texts: TextBatches, rng: np.random.Generator
) -> tuple[Tokenizer, Table]:
    """`source` is `none`, an alias, a vector file, or a BERT-style model's hub id or folder."""
    if source == "none":
        empty = np.empty((0, RANDOM_WIDTH), np.float32)
        return extend(Tokenizer([], TokenRules()), empty, texts, rng)
    if _names_a_file(source):
        wanted = _wanted_tokens(TokenRules(), texts)
        words, table = read_vectors(Path(source), set(wanted), MAX_OTHER_WORDS)
        if set(words).isdisjoint(wanted):
            raise InputError(
                f"{source} has none of the training set's words. Is it of their language?"
            )
        return _add_rows(Tokenizer(words, TokenRules()), _standardised(table), wanted, rng)
    tokenizer, table = read_hub_table(ALIASES.get(source, source))
    return extend(tokenizer, _standardised(table), texts, rng)


def check_source(source: str) -> None:
    """Before the texts are read, which may take minutes."""
    if _names_a_file(source):
        check_readable(Path(source))


def extend(
    tokenizer: Tokenizer, table: Table, texts: TextBatches, rng: np.random.Generator
) -> tuple[Tokenizer, Table]:
    """Add a random row for each missing word of the texts, or in WordPiece each character."""
    return _add_rows(tokenizer, table, _wanted_tokens(tokenizer.rules, texts), rng)


def _add_rows(
    tokenizer: Tokenizer, table: Table, wanted: list[str], rng: np.random.Generator
) -> tuple[Tokenizer, Table]:
    present = set(tokenizer.tokens)
    added = [token for token in wanted if token not in present]
    rows = RANDOM_STD * rng.standard_normal((len(added), table.shape[1]), np.float32)
    if UNKNOWN in added:
        rows[added.index(UNKNOWN)] = 0  # Training may never meet it, and it must not sway a score.
    return Tokenizer(tokenizer.tokens + added, tokenizer.rules), np.concatenate([table, rows])


def _standardised(table: Table) -> Table:
    table -= table.mean(axis=0)
    table *= PRETRAINED_STD / (table.std() or 1)
    return table


def _names_a_file(source: str) -> bool:
    """Also true of a mistyped path, which should be reported as missing, not sent to the hub."""
    path = Path(source)
    if source in ("none", *ALIASES) or path.is_dir():
        return False
    return path.exists() or path.suffix.lower() in _VECTOR_SUFFIXES or source.count("/") > 1


def _wanted_tokens(rules: TokenRules, texts: TextBatches) -> list[str]:
    counts = map(rules.splitter().count_words, map(tuple, texts))
    if rules.wordpiece:
        first: set[str] = set()
        inside: set[str] = set()
        for words in counts:
            first.update(word[0] for word in words)
            inside.update("".join(word[1:] for word in words))
        return sorted(first | {INSIDE_WORD + character for character in inside})

    def commonest(limit: int) -> list[tuple[str, int]]:
        return sorted(total.items(), key=lambda item: (-item[1], item[0]))[:limit]

    total: Counter[str] = Counter()
    for words in counts:
        total.update(words)
        if len(total) > 8 * MAX_TRAINING_WORDS:  # Bounds memory, at the cost of rare words only.
            total = Counter(dict(commonest(4 * MAX_TRAINING_WORDS)))
    return [UNKNOWN, *(word for word, _ in commonest(MAX_TRAINING_WORDS))]
