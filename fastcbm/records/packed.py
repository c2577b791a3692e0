"""Holds texts as bytes, so that a batch needs no Python object for each record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C

Indices = NDArray[np.int64]
Places = Sequence[int] | Indices


@dataclass(frozen=True, eq=False, slots=True)
class PackedTexts(Sequence[str]):
    """Text `i` is `utf8[starts[i] : stops[i]]`. Native code reads it in place.

    Arrow's offsets give `starts` and `stops` as two views. The bytes must be valid UTF-8.
    """

    utf8: NDArray[np.uint8]
    starts: Indices
    stops: Indices

    @classmethod
    def at(cls, utf8: NDArray[np.uint8], offsets: Indices) -> Self:
        """Return the texts that lie end to end in `utf8`, between the `offsets`."""
        return cls(utf8, offsets[:-1], offsets[1:])

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """Return the `texts` packed end to end."""
        return cls.of_bytes([text.encode(errors="surrogatepass") for text in texts])

    @classmethod
    def of_bytes(cls, texts: Sequence[bytes]) -> Self:
        """Return `texts` that are already in UTF-8, packed end to end."""
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        return cls.at(np.frombuffer(b"".join(texts), np.uint8), offsets)

    def to_bytes(self) -> list[bytes]:
        """Return each text in UTF-8."""
        data, spans = self.utf8.data, map(slice, self.starts.tolist(), self.stops.tolist())
        return [data[span].tobytes() for span in spans]

    def take(self, places: Places) -> Self:
        """Return the texts at the given `places`, without copying their bytes."""
        places = np.asarray(places, np.int64)
        return type(self)(self.utf8, self.starts[places], self.stops[places])

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> Self: ...
    def __getitem__(self, place: int | slice) -> str | Self:
        if isinstance(place, slice):
            return self.take(np.arange(*place.indices(len(self))))
        return str(self.utf8.data[self.starts[place] : self.stops[place]], "utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return (text.decode(errors="surrogatepass") for text in self.to_bytes())


def concatenated(
    pieces: Sequence[PackedTexts | bytes], present: NDArray[np.bool_] | None = None
) -> PackedTexts:
    """Join texts and constant `pieces`, row by row. A row that is not `present` is "null"."""
    rows = next(len(piece) for piece in pieces if isinstance(piece, PackedTexts))
    return PackedTexts.at(*_C.concatenate(list(pieces), rows, present))


def take_texts(texts: Sequence[str], places: Places) -> Sequence[str]:
    """Return the `texts` at the given `places`. Packed texts stay packed."""
    if isinstance(texts, PackedTexts):
        return texts.take(places)
    return [texts[place] for place in np.asarray(places, np.int64).tolist()]
