"""Sizes of files, as people write them."""

import re

from fastcbm.errors import InputError

_UNITS = " KMG"


def size_in_bytes(size: str | int, setting: str) -> int:
    """Read the `size` that a `setting` has, such as 2MB, 1.5 MiB, 500k or 9000."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([KMG])(I?))?B?", str(size).strip().upper())
    if not (found and float(found[1])):
        raise InputError(f"`{setting}` must be a size such as 2MB or 500KB, not {size!r}.")
    return max(
        1, round(float(found[1]) * (1024 if found[3] else 1000) ** _UNITS.index(found[2] or " "))
    )


def size_text(size: float) -> str:
    """Write a `size` in bytes to three digits, with a unit."""
    power = min(len(_UNITS) - 1, (len(str(round(size * 1.0005))) - 1) // 3)
    return f"{size / 1000**power:.3g} {_UNITS[power]}B" if power else f"{size:.0f} bytes"
