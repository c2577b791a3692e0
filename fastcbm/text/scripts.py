"""Which writing systems some texts use, and which tokens are written in those."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from fastcbm.text.tokenizer import Tokenizer, TokenRules

_LEAST_SHARE = 0.002
# A tokenizer needs these whatever the script: [UNK], <unk>, <0x41>, and single ASCII characters.
_NEEDED = re.compile(r"\[\w+\]|<.+>|[ ▁]?[ -~]")


@cache
def _script(character: str) -> str:
    """Return the first word of a letter's name, such as LATIN or CJK. A mark or sign has none."""
    is_letter = unicodedata.category(character) in ("Lu", "Ll", "Lt", "Lo")
    return unicodedata.name(character, "").partition(" ")[0] if is_letter else ""


def scripts_of(batches: Iterable[Sequence[str]], rules: TokenRules) -> set[str]:
    """Return the scripts that are more than a stray letter in these `batches` of texts."""
    counts, splitter = Counter[str](), rules.for_words.splitter()
    for texts in batches:
        for character, count in splitter.count_characters(texts).items():
            counts[_script(character[-1])] += count
    return {script for script, count in counts.items() if count >= _LEAST_SHARE * counts.total()}


def is_written_in(scripts: set[str], spelling: str) -> bool:
    """Tell whether every letter of a `spelling` is of one of the `scripts`."""
    return all(script in scripts for script in map(_script, spelling) if script)


def is_needed(spelling: str) -> bool:
    """Tell whether a token with this `spelling` must stay when a vocabulary is cut."""
    return bool(_NEEDED.fullmatch(spelling))


def ids_in(scripts: set[str], tokenizer: Tokenizer) -> list[int]:
    """Return the ids of the tokens that texts in these `scripts` can need."""
    spellings = enumerate(tokenizer.spellings())
    return [at for at, text in spellings if is_written_in(scripts, text) or is_needed(text)]
