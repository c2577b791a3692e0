"""Holds texts as bytes, so that a batch needs no Python object for each record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, overload

import numpy as np
from numpy.typing import NDArray

Places = Sequence[int] | NDArray[np.int64]


@dataclass(frozen=True, eq=False, slots=True)
class PackedTexts(Sequence[str]):
    """Text `i` is `utf8[starts[i] : stops[i]]`. Native code reads it in place.

    Arrow's offsets give `starts` and `stops` as two views. The bytes must be valid UTF-8.
    """

    utf8: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """Return the `texts` packed end to end."""
        parts = [text.encode(errors="surrogatepass") for text in texts]
        offsets = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(parts), np.uint8), offsets[:-1], offsets[1:])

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
        data, spans = self.utf8.data, zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return (str(data[start:stop], "utf-8", "surrogatepass") for start, stop in spans)


def take_texts(texts: Sequence[str], places: Places) -> Sequence[str]:
    """Return the `texts` at the given `places`. Packed texts stay packed."""
    if isinstance(texts, PackedTexts):
        return texts.take(places)
    return [texts[place] for place in np.asarray(places, np.int64).tolist()]
