"""The vocabulary that a training run uses, and the vectors that it starts from."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastcbm.errors import InputError
from fastcbm.records.files import check_readable
from fastcbm.text.batch import Texts
from fastcbm.text.cbow import train_cbow
from fastcbm.text.hub_table import read_hub_table
from fastcbm.text.library_tokenizer import LibraryTokenizer
from fastcbm.text.scripts import ids_in, scripts_of
from fastcbm.text.tokenizer import UNKNOWN, Tokenizer, TokenRules
from fastcbm.text.vector_file import read_vectors

ALIASES = {"minilm": "sentence-transformers/all-MiniLM-L6-v2"}
RANDOM_WIDTH = 300
MAX_TRAINING_WORDS = 200_000
MAX_OTHER_WORDS = 50_000
MULTILINGUAL_TOKENS = 64_000  # A larger table keeps only the rows for the scripts of the texts.
# Every pretrained table gets the same spread, so that one learning rate suits them all.
PRETRAINED_STD = 1.0
RANDOM_STD = 0.1

_FROM_SCRATCH = ("none", "cbow")
_VECTOR_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".zip")

Table = NDArray[np.float32]


def starting_embeddings(
    source: str, texts: Texts, rules: TokenRules, rng: np.random.Generator
) -> tuple[Tokenizer, Table]:
    """Return a tokenizer for the texts, and a vector for each of its tokens.

    Parameters
    ----------
    source : str
        `none`, `cbow`, an alias, a vector file, or a hub model's id or folder.
    texts : Texts
        The training texts, each once. What only one of them has becomes no token.
    rules : TokenRules
        How the training set is read, as `Corpus.rules` gives it.
    rng : numpy.random.Generator
        The source of the random rows.
    """
    if source not in _FROM_SCRATCH and not _names_a_file(source):
        tokenizer, table = read_hub_table(ALIASES.get(source, source))
        if len(table) > MULTILINGUAL_TOKENS:
            kept = ids_in(scripts_of(texts(), rules), tokenizer)
            tokenizer, table = tokenizer.keeping(kept), table[kept]
        return extend(tokenizer.reading_as(rules), _standardised(table), texts, rng)
    wanted = shared_tokens(rules, texts)
    if source == "none":
        return _add_rows(Tokenizer([], rules), np.empty((0, RANDOM_WIDTH), np.float32), wanted, rng)
    if source == "cbow":
        words = wanted[1:]
        table = train_cbow(texts, rules, words, int(rng.integers(2**31)))
    else:
        words, table = read_vectors(Path(source), set(wanted), MAX_OTHER_WORDS, rules)
        found = map(rules.splitter().count_words, map(tuple, texts()))
        if all(map(set(words).isdisjoint, found)):
            raise InputError(
                f"{source} has none of the training set's words. Is it of their language?"
            )
    # A corpus's own vectors know little, and training must be able to outweigh them.
    std = RANDOM_STD if source == "cbow" else PRETRAINED_STD
    return _add_rows(Tokenizer(words, rules), _standardised(table, std), wanted, rng)


def check_source(source: str) -> None:
    """Raise if the `source` is a missing file, before the texts take minutes to read."""
    if _names_a_file(source):
        check_readable(Path(source))


def extend(
    tokenizer: Tokenizer, table: Table, texts: Texts, rng: np.random.Generator
) -> tuple[Tokenizer, Table]:
    """Add a random row for each missing word that two texts have, or in WordPiece character."""
    if isinstance(tokenizer, LibraryTokenizer):  # Its pieces cannot be added to.
        return tokenizer, table
    return _add_rows(tokenizer, table, shared_tokens(tokenizer.rules, texts), rng)


def _add_rows(
    tokenizer: Tokenizer, table: Table, wanted: list[str], rng: np.random.Generator
) -> tuple[Tokenizer, Table]:
    present = set(tokenizer.tokens)
    added = [token for token in wanted if token not in present]
    rows = RANDOM_STD * rng.standard_normal((len(added), table.shape[1]), np.float32)
    if UNKNOWN in added:
        rows[added.index(UNKNOWN)] = 0  # Training may never meet it, and it must not sway a score.
    return Tokenizer(tokenizer.tokens + added, tokenizer.rules), np.concatenate([table, rows])


def _standardised(table: Table, std: float = PRETRAINED_STD) -> Table:
    if not len(table):
        return table
    table -= table.mean(axis=0)
    table *= std / (table.std() or 1)
    return table


def _names_a_file(source: str) -> bool:
    """Tell whether the `source` is a path, even a mistyped one, which must not go to the hub."""
    path = Path(source)
    if source in (*_FROM_SCRATCH, *ALIASES) or path.is_dir():
        return False
    return path.exists() or path.suffix.lower() in _VECTOR_SUFFIXES or source.count("/") > 1


def shared_tokens(rules: TokenRules, texts: Texts) -> list[str]:
    """Return the tokens that several texts have, since a vocabulary is stored in plain bytes."""
    splitter = rules.splitter()
    count_texts = splitter.count_characters if rules.wordpiece else splitter.count_words

    def commonest(limit: int) -> list[tuple[str, int]]:
        return sorted(total.items(), key=lambda item: (-item[1], item[0]))[:limit]

    total: Counter[str] = Counter()
    for batch in texts():
        total.update(count_texts(tuple(batch)))
        if len(total) > 8 * MAX_TRAINING_WORDS:  # Bounds memory, at the cost of rare words only.
            total = Counter(dict(commonest(4 * MAX_TRAINING_WORDS)))
    shared = [token for token, count in commonest(MAX_TRAINING_WORDS) if count > 1]
    if rules.pieces_anywhere:
        return sorted({token[-1] for token in shared})
    return sorted(shared) if rules.wordpiece else [UNKNOWN, *shared]
