"""Labels as people write them."""

import math
import unicodedata

from fastcbm.errors import InputError

Label = str | int | float | bool


def clean_label(value: object) -> Label | None:
    """The label without stray spaces and in one Unicode form, or None where it is missing."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip() or None
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if value is None or isinstance(value, int | float):
        return value
    raise InputError(
        f"a label must be a string, a number or a boolean, not a {type(value).__name__}"
    )


def label_key(label: Label) -> str:
    """What makes two labels one class: 1, 1.0 and "1" agree, since exports disagree on them."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
