"""The vocabulary that a training run uses, and the vectors that it starts from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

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


def starting_embeddings(
    source: str, texts: Sequence[str], rng: np.random.Generator
) -> tuple[Tokenizer, Table]:
    """`source` is `none`, an alias, a vector file, or a BERT-style model's hub id or folder."""
    known: list[str]
    if source == "none":
        known, table, rules = [], np.empty((0, RANDOM_WIDTH), np.float32), TokenRules()
        wanted = _training_words(texts)
    elif _names_a_file(source):
        rules, wanted = TokenRules(), _training_words(texts)
        known, table = read_vectors(Path(source), set(wanted), MAX_OTHER_WORDS)
    else:
        pretrained, table = read_hub_table(ALIASES.get(source, source))
        known, rules = pretrained.tokens, pretrained.rules
        wanted = _character_pieces(rules, texts)

    if known:
        table -= table.mean(axis=0)
        table *= PRETRAINED_STD / (table.std() or 1)
    present = set(known)
    added = [token for token in wanted if token not in present]
    rows = RANDOM_STD * rng.standard_normal((len(added), table.shape[1]), np.float32)
    return Tokenizer(known + added, rules), np.concatenate([table, rows])


def _names_a_file(source: str) -> bool:
    """Also true of a mistyped path, which should be reported as missing, not sent to the hub."""
    path = Path(source)
    if source in ALIASES or path.is_dir():
        return False
    return path.exists() or path.suffix.lower() in _VECTOR_SUFFIXES or source.count("/") > 1


def _training_words(texts: Sequence[str]) -> list[str]:
    commonest = TokenRules().count_words(texts).most_common(MAX_TRAINING_WORDS)
    return [UNKNOWN, *(word for word, _ in commonest)]


def _character_pieces(rules: TokenRules, texts: Sequence[str]) -> list[str]:
    """The one-character pieces with which WordPiece can spell every word of the texts."""
    words = rules.count_words(texts)
    inside = {character for word in words for character in word[1:]}
    return sorted({word[0] for word in words} | {INSIDE_WORD + character for character in inside})
