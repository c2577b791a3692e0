"""A random sample from the whole length of a stream, in bounded memory."""

import heapq
from collections.abc import Callable, Iterable

import xxhash

MOST_CHARACTERS = 20_000_000


class Sample[Item]:
    """Keeps the items whose texts have the lowest hashes, so their order does not matter.

    Parameters
    ----------
    most : int
        The most items to keep. Of those with the same text, only the first is kept.
    seed : int
        It chooses the hash.
    least, characters : int
        Beyond `least` items, their texts have no more than so many `characters` in all.
    """

    def __init__(
        self, most: int, seed: int, least: int = 1, characters: int = MOST_CHARACTERS
    ) -> None:
        self._most, self._seed, self._least, self._room = most, seed, least, characters
        self._kept: dict[int, tuple[Item, int]] = {}
        self._highest_first: list[int] = []
        self._bar = 1 << 64
        self.seen = 0

    @property
    def is_partial(self) -> bool:
        """Whether some texts had to be left out."""
        return self._bar < 1 << 64

    def add(self, item: Item, text: str) -> None:
        self.seen += 1
        rank = xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"), self._seed)
        if rank >= self._bar or rank in self._kept:
            return
        self._kept[rank], self._room = (item, len(text)), self._room - len(text)
        heapq.heappush(self._highest_first, -rank)
        while len(self._kept) > (self._least if self._room < 0 else self._most):
            self._bar = -heapq.heappop(self._highest_first)
            self._room += self._kept.pop(self._bar)[1]

    def items(self) -> list[Item]:
        """Return the sample in random order."""
        return [self._kept[rank][0] for rank in sorted(self._kept)]


def sampled[Item](
    items: Iterable[Item], most: int, seed: int, text_of: Callable[[Item], str]
) -> list[Item]:
    """Return a `Sample` of the `items`."""
    sample = Sample[Item](most, seed)
    for item in items:
        sample.add(item, text_of(item))
    return sample.items()
