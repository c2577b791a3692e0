"""Lines of delimited text to rows, each with its place in the file."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fastcbm.errors import InputError
from fastcbm.records.batch import MAX_RECORD_BYTES, NOT_UTF8, TOO_LONG, Position, Reject
from fastcbm.records.layout import Row
from fastcbm.records.line_batches import BYTE_ORDER_MARK, shown
from fastcbm.records.streams import Chunk

_QUOTE_ADVICE = "If quotes are plain text in this file, add --quote none"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None
    skips_spaces: bool = False
    width: int = 0
    guarded: bool = False
    """For a TSV that has not shown whether its quotes are mere text."""


class _Ambiguous(InputError):
    pass


class RowReader:
    def __init__(self, chunks: Iterable[Chunk], dialect: Dialect, start: Position) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
        self.offset, self.number = start
        self.met_bare_quotes = self.met_needed_quotes = False
        self.first_flaw: Reject | None = None
        self._chunks, self._dialect = iter(chunks), dialect
        self._lines: deque[bytes | int] = deque()  # A line past the limit is only its length.
        self._taken: list[bytes] = []
        self._buffered_to = self._record_start = self.offset
        self._parse = self._parser(iter(self._next_line, None))

    @property
    def waits(self) -> bool:
        """Whether the next row would need more of the file."""
        return not self._lines

    def __iter__(self) -> Iterator[Row | Reject]:
        """Empty rows too, so that the caller can hand on what it has before the reader waits."""
        guarded = self._dialect.guarded
        while (line := self._peek()) is not None:
            number, self._taken, self._record_start = self.number + 1, [], self.offset
            if isinstance(line, int):
                self._lines.popleft()
                self.offset, self.number = self.offset + line, number
                yield Reject(number, TOO_LONG, "")
                continue
            try:
                cells = self._guarded_row() if guarded and b'"' in line else next(self._parse)
            except UnicodeDecodeError:
                yield self._refuse(number, NOT_UTF8, whole=True)
            except _Ambiguous as error:
                yield Reject(number, str(error), self.record)
            except (csv.Error, InputError) as error:
                quoted = f"a quoted cell does not end as it should ({error}). {_QUOTE_ADVICE}"
                yield self._refuse(number, TOO_LONG if "limit" in str(error) else quoted, False)
            else:
                yield number, cells

    @property
    def record(self) -> str:
        return shown(b"".join(self._taken)).rstrip("\r\n")

    @property
    def ends_in_mid_line(self) -> bool:
        return not self._taken[-1].endswith((b"\n", b"\r"))

    def _parser(self, lines: Iterable[str]) -> Iterator[list[str]]:
        dialect = self._dialect
        return csv.reader(
            lines,
            delimiter=dialect.delimiter,
            quotechar=dialect.quote,
            quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
            skipinitialspace=dialect.skips_spaces,
            strict=True,
        )

    def _peek(self) -> bytes | int | None:
        if not self._lines and (chunk := next(self._chunks, None)):
            lines = chunk.data.splitlines(keepends=True) if chunk.data else None
            self._lines.extend(lines or [chunk.end - self._buffered_to])
            self._buffered_to = chunk.end
        return self._lines[0] if self._lines else None

    def _next_line(self, errors: str = "strict") -> str | None:
        if (line := self._peek()) is None:
            return None
        if isinstance(line, int) or self.offset - self._record_start > MAX_RECORD_BYTES:
            raise InputError(TOO_LONG)
        self._taken.append(line)
        self._lines.popleft()
        self.offset, self.number = self.offset + len(line), self.number + 1
        return (line.removeprefix(BYTE_ORDER_MARK) if self.number == 1 else line).decode(
            "utf-8", errors
        )

    def _put_back(self, keep: int) -> None:
        while len(self._taken) > keep:
            self._lines.appendleft(line := self._taken.pop())
            self.offset, self.number = self.offset - len(line), self.number - 1
        self._parse = self._parser(iter(self._next_line, None))

    def _refuse(self, number: int, reason: str, whole: bool) -> Reject:
        """A quote that never closes takes in other records' lines, which are read again."""
        if whole:
            self._put_back(0)
            try:
                next(self._parser(iter(lambda: self._next_line("replace"), None)))
            except (csv.Error, InputError):
                whole = False
        self._put_back(len(self._taken) if whole else 1)
        quote, delimiter = (
            mark.encode(errors="surrogatepass")
            for mark in (self._dialect.quote or "", self._dialect.delimiter)
        )
        # Lines that are no rows by themselves, or close the quote, are the rest of this record.
        is_open = bool(quote) and not whole and self._taken[0].count(quote) % 2 == 1
        while (
            is_open
            and isinstance(line := self._peek(), bytes)
            and self.offset - self._record_start < MAX_RECORD_BYTES
        ):
            is_open = line.count(quote) % 2 == 0
            if is_open and line.count(delimiter) >= self._dialect.width - 1:
                break
            self._next_line("replace")
        return Reject(number, reason, self.record)

    def _guarded_row(self) -> list[str]:
        """The row as quoted or as bare, whichever has all its cells."""
        width, bare = self._dialect.width, (self._next_line() or "").rstrip("\r\n").split("\t")
        self._put_back(0)
        try:
            cells = next(self._parse)
        except (csv.Error, InputError, UnicodeDecodeError):
            if len(bare) != width:
                raise
            cells = []
        if len(bare) == width != len(cells):
            self._put_back(1)
            self.met_bare_quotes = True
            return bare
        lines = [line for line in self._taken if line.strip()]
        if len(lines) > 1 and all(line.count(b"\t") == width - 1 for line in lines):
            raise _Ambiguous(
                "its quote may start a cell of several lines, or be mere text. "
                "Say which with --quote '\"' or --quote none"
            )
        self.met_bare_quotes |= len(bare) == width and any(
            '"' in c and c[0] != '"' for c in bare if c
        )
        self.met_needed_quotes |= (
            len(bare) != width or len(lines) > 1 or any('""' in c[1:-1] for c in bare)
        )
        return cells
