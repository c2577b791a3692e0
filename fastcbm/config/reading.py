"""The settings for reading files."""

from dataclasses import dataclass
from typing import Literal, get_args

from fastcbm.config.option import Settings, option
from fastcbm.errors import InputError

OutputFormat = Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx", "lines", "fasttext"]
Format = Literal[OutputFormat, "documents"]


class Unnamed(tuple[str, ...]):
    """The default of a field's name. Unlike the same name from a user, it yields to a model's."""


_CSV, _TABLES = ("csv", "tsv"), ("csv", "tsv", "xlsx")
_ENCODED = tuple(name for name in get_args(Format) if name not in ("parquet", "xlsx"))


@dataclass(frozen=True)
class ReadSettings(Settings):
    """How files are read, and where a record keeps its text and label."""

    panel = "Reading"

    text_fields: tuple[str, ...] = option(
        Unnamed(["text"]),
        "The field that holds the text, or its column's number from 1. Several are joined.",
        shown="what the model was trained on, or else text",
        flag="text-field",
        common=True,
    )
    label_field: str | tuple[str, ...] = option(
        Unnamed(["label"]),
        "The field that holds the label, or its column's number. Several are a column for each "
        "label, of 0 and 1 or of probabilities.",
        shown="what the model was trained on, or else label",
        needs=("labels",),
        common=True,
    )
    label_separator: str | None = option(
        None, "What stands between several labels in one cell.", metavar="TEXT", needs=("labels",)
    )
    format: Format | None = option(None, "The input's format.", shown="as its extension says")
    encoding: str = option(
        "utf-8", "The input's encoding, such as cp1252 for a CSV from Excel.", needs=_ENCODED
    )
    header: bool | None = option(
        None,
        "Whether a table's first row names its columns.",
        shown="to expect a header, and to stop if it looks like a record",
        needs=_TABLES,
    )
    skip_rows: int = option(
        0, "The number of rows above the table, such as a title.", least=0, needs=_TABLES
    )
    delimiter: str | None = option(
        None,
        "The character between cells, or tab.",
        shown="as the header shows",
        metavar="CHAR",
        needs=_CSV,
    )
    quote: str | None = option(
        None,
        "The character around a quoted cell, or none.",
        shown="the double quote, unless a TSV uses it as plain text",
        needs=_CSV,
        metavar="CHAR",
    )
    sheet: str | None = option(
        None, "The sheet to read, if a workbook has several.", needs=("xlsx",)
    )
    weight_field: str | None = option(
        None,
        "The field that says how much each record counts in training.",
        needs=("training labels",),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if not (self.text_fields and self.label_fields):
            raise InputError("`text_fields` and `label_field` must each name a field.")
        if self.label_separator and len(self.label_fields) > 1:
            raise InputError("`label_separator` splits one `label_field`, and there are several.")
        quote = None if self.quote == "none" else self.quote
        for name, mark in ("delimiter", self.delimiter), ("quote", quote):
            if mark is not None and (len(mark) != 1 or mark in "\r\n"):
                raise InputError(f"`{name}` must be one character, not {mark!r}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"{self.encoding!r} is no known encoding. Try cp1252 or utf-16."
            ) from None

    @property
    def label_fields(self) -> tuple[str, ...]:
        """`label_field` as a tuple, even where it is one name."""
        return (self.label_field,) if isinstance(self.label_field, str) else self.label_field
