"""Every build has the tables of Unicode 14, by which stored models split their texts."""

import runpy
import unicodedata
from pathlib import Path

import pytest

from fastcbm.text.tokenizer import TokenRules

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "csrc/text/make_unicode_tables.py"))


@pytest.mark.skipif(
    unicodedata.unidata_version != SCRIPT["UNICODE_VERSION"], reason="needs Python 3.11"
)
def test_the_tables_are_what_the_script_writes():
    assert SCRIPT["TABLES"].read_text().splitlines() == SCRIPT["tables"]().splitlines()


# Unicode 15 gave the first a plain form and made the second a mark. 16 made the third a capital.
@pytest.mark.parametrize("character", ["\U0001e030", "\U0001e08f", "\ua7cb"])
def test_a_newer_character_is_a_word_of_its_own(character):
    split = TokenRules(plain_forms=True).splitter().split
    assert split(f"a{character}b") == ["a", character, "b"]
