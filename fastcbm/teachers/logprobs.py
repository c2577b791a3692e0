"""Turns the log-probabilities of an answer's tokens into a probability for each possible answer.

The possible answers form a tree of prefixes, and the model walked one path of it. At each token of
that path, the server lists the likeliest others. Those that lead to some answer share the
probability of getting there. The rest are dropped, as the schema would drop them, so it does not
matter whether the server reports probabilities from before or after it applied the schema.
"""

import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcbm.text.batch import Doubles

_FOLD = bytes.maketrans(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ ", b"abcdefghijklmnopqrstuvwxyz_")


class Token(NamedTuple):
    """A token that the model wrote, and the `probabilities` of it and of its alternatives."""

    written: bytes
    probabilities: dict[bytes, float]


def read_tokens(logprobs: Any) -> list[Token]:
    """Return the tokens in a reply's `logprobs`, or none if the server left out or garbled them."""

    def piece(entry: Any) -> bytes:  # Only the bytes are right for a part of a character.
        return bytes(entry.get("bytes") or entry["token"].encode())

    def token(entry: Any) -> Token:
        # Two tokens can have the same bytes, and then the likelier comes first.
        entries = [*reversed(entry.get("top_logprobs") or []), entry]
        known = [other for other in entries if other["logprob"] is not None]
        return Token(piece(entry), {piece(other): math.exp(other["logprob"]) for other in known})

    try:
        return [token(entry) for entry in logprobs["content"]]
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return []


def probabilities_of(
    names: Sequence[str],
    chosen: int,
    key: str,
    tokens: Sequence[Token],
    scale: Doubles | None = None,
) -> Doubles:
    """Return the probability of each name. The chosen one has it all if the tokens tell nothing.

    Parameters
    ----------
    names : Sequence[str]
        The possible answers.
    chosen : int
        Which of them the model gave.
    key : str
        The key that it has in the JSON.
    tokens : Sequence[Token]
        All that the model wrote.
    scale : Doubles | None
        The number that each name stands for, if they are scores. An alternative that begins several
        names counts for each alike, but "1" counts for whichever of 1 and 10 is nearer the answer.
    """
    result = np.zeros(len(names))
    result[chosen] = 1
    if not tokens:
        return result
    # "Sports" counts for "sports", unless that would merge two names.
    spellings = [_in_json(name) for name in names]
    fold = _FOLD if len({name.translate(_FOLD) for name in spellings}) == len(names) else None
    spellings = [name.translate(fold) for name in spellings]
    written = b"".join(token.written for token in tokens) + b"\n"
    folded = written.translate(fold)
    before = rb'(?:"%s"\s*:|\A|</think>)\s*"?' % re.escape(_in_json(key))
    starts = [found.end() for found in re.finditer(before, written)]
    if not (starts := [at for at in starts if folded.startswith(spellings[chosen], at)]):
        return result
    start = starts[-1]
    end = start + len(spellings[chosen])
    # What follows a name tells "card" from "card_arrival".
    spellings = [name + folded[end : end + 1] for name in spellings]

    def reachable(at: int, piece: bytes) -> list[int]:
        """Return the names that are still possible, if the model writes this piece there."""
        lead, piece = folded[at:start], piece.translate(fold)
        if len(piece) <= len(lead) or not piece.startswith(lead):
            return []
        so_far = folded[start:at] + piece[len(lead) :]
        return [n for n, name in enumerate(spellings) if name[: len(so_far)] == so_far[: len(name)]]

    offsets = itertools.accumulate((len(token.written) for token in tokens), initial=0)
    for at, token in reversed(list(zip(offsets, tokens, strict=False))):
        if at > end or not (onward := reachable(at, token.written)):
            continue
        shares = np.zeros(len(names))
        for piece, probability in token.probabilities.items():
            if (others := reachable(at, piece)) == onward:
                shares += probability * result
            elif others and scale is not None:
                shares[others[abs(scale[others] - scale[chosen]).argmin()]] += probability
            elif others:
                shares[others] += probability / len(others)
        if token.probabilities.get(token.written) and 0 < shares.sum() < math.inf:
            result = shares / shares.sum()
    return result


def _in_json(name: str) -> bytes:
    return json.dumps(name, ensure_ascii=False)[1:-1].encode(errors="replace")
