"""Write unicode_tables.inc, the tables behind unicode.h, from Python 3.11's Unicode database.

The tables decide how every stored model splits a text. So they are kept in the repository, and a
build never makes them again from the newer Unicode of a newer Python.
"""

import html
import html.entities
import string
import sys
import textwrap
import unicodedata
from collections.abc import Iterable
from pathlib import Path

UNICODE_VERSION = "14.0.0"
TABLES = Path(__file__).with_name("unicode_tables.inc")
BLOCK = 128
HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)  # Composed and decomposed by arithmetic.
# The blocks that BERT splits by character.
IDEOGRAPHS = [
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2B81F),
    (0x2B920, 0x2CEAF),
    (0x2F800, 0x2FA1F),
]
# Other scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana and newer ideographs.
UNSPACED = [
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3005, 0x3007),
    (0x3040, 0x30FF),
    (0x31F0, 0x31FF),
    (0xFF66, 0xFF9F),
    (0x20000, 0x3FFFF),
]
ZERO_WIDTH_SPACE = "\u200b"
INVISIBLE = [(0xFE00, 0xFE0F), (0xFFFD, 0xFFFD), (0xE0100, 0xE01EF)]


def points(ranges: list[tuple[int, int]]) -> set[int]:
    return {point for first, last in ranges for point in range(first, last + 1)}


def kind(character: str, ideographs: set[int], unspaced: set[int], invisible: set[int]) -> str:
    category = unicodedata.category(character)
    if character.isspace():
        return "kSpace"
    if category in ("Cc", "Cf", "Co", "Cs") or ord(character) in invisible:
        return "kDropped"
    if category[0] == "M":
        return "kAccent" if category == "Mn" else "kMark"
    if category[0] == "P" or character in string.punctuation or ord(character) in ideographs:
        return "kAlone"
    # What is unassigned today is most often tomorrow's emoji.
    if category[0] == "S" or category == "Cn" or ord(character) in unspaced:
        return "kSymbol"
    return "kLetter"


def array(declaration: str, items: Iterable[object]) -> str:
    lines = textwrap.fill(" ".join(f"{item}," for item in items), 120).replace(" ", "")
    return f"const {declaration}[] = {{\n{lines}\n}};\n"


def tables() -> str:
    special = points(IDEOGRAPHS), points(UNSPACED), points(INVISIBLE)
    entries: dict[str, int] = {}
    blocks: dict[tuple[int, ...], int] = {}
    block_of: list[int] = []
    parts: list[int] = []
    compositions: list[tuple[int, int, int]] = []

    def stored(character: str, decomposed: str) -> str:
        if decomposed == character or ord(character) in HANGUL_SYLLABLES:
            return "{}"
        parts.extend(map(ord, decomposed))
        return f"{{{len(parts) - len(decomposed)},{len(decomposed)}}}"

    def entry(point: int) -> int:
        character = chr(point)
        canonical = stored(character, unicodedata.normalize("NFD", character))
        plain = " " if character == ZERO_WIDTH_SPACE else unicodedata.normalize("NFKD", character)
        if canonical != "{}" and unicodedata.normalize("NFC", character) == character:
            first, second = unicodedata.decomposition(character).split()
            compositions.append((int(first, 16), int(second, 16), point))
        to_lower = ord(character.lower()[0]) - point
        fields = f"Kind::{kind(character, *special)},{unicodedata.combining(character)}"
        fields += f",{unicodedata.category(character)[0] in 'PS':d},{character.isdigit():d}"
        fields += f",{to_lower},{{{canonical},{stored(character, plain)}}}"
        return entries.setdefault(f"{{{fields}}}", len(entries))

    for first in range(0, sys.maxunicode + 1, BLOCK):
        block = tuple(map(entry, range(first, first + BLOCK)))
        block_of.append(blocks.setdefault(block, len(blocks)))

    entities = sorted(
        (name[:-1], ord(text))
        for name, text in html.entities.html5.items()
        if name.endswith(";") and len(text) == 1
    )
    return (
        f"// Written by make_unicode_tables.py, from Unicode {UNICODE_VERSION}. Do not edit.\n"
        f"constexpr char32_t kBlock = {BLOCK};\n"
        + array("Character kCharacters", entries)
        + array("uint16_t kBlockOf", block_of)
        + array("uint16_t kBlocks", (index for block in blocks for index in block))
        + array("char32_t kParts", parts)
        + array("Entity kEntities", (f'{{"{name}",{point}}}' for name, point in entities))
        + array("char32_t kWindows1252", (ord(html.unescape(f"&#{n};")) for n in range(128, 160)))
        + array(
            "Composition kCompositions", (f"{{{a},{b},{c}}}" for a, b, c in sorted(compositions))
        )
    )


if __name__ == "__main__":
    if unicodedata.unidata_version != UNICODE_VERSION:
        sys.exit(f"The tables are those of Unicode {UNICODE_VERSION}. Run this with Python 3.11.")
    TABLES.write_text(tables())
