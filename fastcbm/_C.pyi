from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
_Rows = NDArray[np.int32]
_Offsets = NDArray[np.int64]
_Items = NDArray[Any]  # float32, or bf16 as uint16

LSTM_FACTORS: int
CUDA_ARCHITECTURES: str
cuda: Any  # Only where there are architectures. csrc/bindings/cuda.cpp has its functions.

class Splitter:
    def __init__(
        self,
        lowercase: bool,
        strip_accents: bool,
        symbols_alone: bool,
        ideographs_alone: bool,
        strip_vowel_points: bool,
        plain_forms: bool,
        ignore_markup: bool,
        stop_words: tuple[str, ...],
        drop_symbols: bool,
        mask_digits: bool,
    ) -> None: ...
    def split(self, text: str, /) -> list[str]: ...
    def plain_texts(self, texts: Iterable[str], /) -> list[str]:
        """Return each text's words, with one space wherever anything stood between two."""
    def count_words(self, texts: Sequence[str], /) -> dict[str, int]:
        """Count how many texts have each word."""
    def count_characters(self, texts: Sequence[str], /) -> dict[str, int]:
        """Count how many texts have each character. One that continues a word is spelt "##c"."""
    def digests(self, texts: Iterable[str], threads: int, /) -> NDArray[np.uint64]:
        """Hash each text's words. A text that has none gets 0."""

class Vocabulary:
    def __init__(
        self, lines: str, unknown: int, wordpiece: bool, pieces_anywhere: bool
    ) -> None: ...

def encode(
    splitter: Splitter, vocabulary: Vocabulary, texts: Iterable[str], threads: int, /
) -> tuple[_Rows, _Offsets]: ...
def character_classes() -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Return each code point's `Kind` of csrc/text/unicode.h, and whether it is a sign."""

_Words = tuple[NDArray[np.void], _Offsets]  # Each has a start, an end and a weight.

def weigh_words(
    splitter: Splitter,
    vocabulary: Vocabulary,
    texts: Sequence[str],
    weights: _Floats,
    offsets: _Offsets,
    threads: int,
    /,
) -> _Words: ...
def weigh_spans(
    splitter: Splitter,
    texts: Sequence[str],
    tokens: NDArray[Any],
    offsets: _Offsets,
    threads: int,
    /,
) -> _Words:
    """Share among the words the weights of `tokens`, which are spans of the `plain_texts`."""

def top_spans(texts: tuple[str, ...], branches: list[_Words], threads: int, /) -> list[list[Any]]:
    """Add up the branches' attributions to each text's words, and return its heaviest spans."""

NGRAM_BLOCK: int
NGRAM_FEATURE_BITS: int

class Cbow:
    def __init__(self, counts: _Offsets, width: int, window: int, seed: int, /) -> None: ...
    def learn(self, ids: _Rows, offsets: _Offsets, first_rate: float, last_rate: float, /) -> None:
        """Make one pass over these texts, at a rate that falls evenly."""
    def vectors(self) -> _Floats: ...

class NgramGroup:
    plain: NgramGroup
    revealing: NgramGroup
    """The pairs, and the words with a digit and their stems."""
    characters: NgramGroup

def ngram_keys(
    splitter: Splitter, texts: Sequence[str], group: NgramGroup, threads: int, /
) -> tuple[NDArray[np.uint64], _Offsets]:
    """Return each text's distinct keys of one `group`."""

class SparseTrainer:
    def __init__(
        self,
        starts: _Rows,
        outputs: _Rows,
        weights: _Floats,
        bias: _Floats,
        label_weights: _Floats,
        is_softmax: bool,
        margin: float,
        /,
    ) -> None: ...
    def train(
        self,
        terms: _Rows,
        offsets: _Offsets,
        labels: _Rows,
        label_offsets: _Offsets,
        row_weights: _Floats,
        rows: _Offsets,
        rate: float,
        /,
    ) -> None:
        """Take a step on each of the `rows`. That changes the `weights`, in place."""

class NgramVectoriser:
    def __init__(
        self, keys: NDArray[np.uint64], idf: _Floats, with_characters: bool, /
    ) -> None: ...
    def apply(
        self, splitter: Splitter, texts: Sequence[str], threads: int, /
    ) -> tuple[_Rows, _Offsets]: ...

class NgramScorer:
    def __init__(
        self,
        keys: NDArray[np.uint64],
        idf: _Floats,
        starts: _Rows,
        blocks: _Rows,
        weights: _Items,
        bias: _Floats,
        with_characters: bool,
        /,
    ) -> None: ...
    def apply(
        self, splitter: Splitter, texts: Sequence[str], threads: int, /
    ) -> tuple[_Floats, _Floats]: ...
    def weigh_words(
        self, splitter: Splitter, texts: Sequence[str], directions: _Floats, threads: int, /
    ) -> _Words: ...

class Loss:
    hinge: Loss
    logistic: Loss
    square: Loss

def descend(
    terms: _Rows,
    offsets: _Offsets,
    rows: _Offsets,
    targets: _Floats,
    weights: _Floats,
    duals: _Floats,
    coefficients: _Floats,
    cost: float,
    loss: Loss,
    /,
) -> float: ...

class Kernels:
    table_item_bytes: int

class Build:
    isa: str
    has_bf16_dot: bool
    has_int8_dot: bool
    fp32: Kernels
    bf16: Kernels
    int8: Kernels

def supported_builds() -> list[Build]: ...

class Linear:
    def __init__(
        self, kernels: Kernels, weight: _Items, bias: _Floats | None, threads: int, /
    ) -> None: ...
    def apply(self, x: _Items, out: _Items, threads: int, /) -> None: ...
    def fill_table(self, x: _Floats, table: _Items, rows: _Rows, threads: int, /) -> None: ...

class Conv:
    def __init__(
        self,
        kernels: Kernels,
        windows: Sequence[int],
        first_bias: _Floats,
        second_weight: _Floats,
        second_bias: _Floats,
        threads: int,
        /,
    ) -> None: ...
    def apply(
        self,
        table: _Items,
        rows: _Rows,
        offsets: _Offsets,
        pooled: _Floats,
        threads: int,
        /,
        winners: _Rows | None = None,
    ) -> None: ...

class Lstm:
    def __init__(self, kernels: Kernels, recurrent_weight: _Floats, threads: int, /) -> None: ...
    def apply(
        self,
        table: _Items,
        rows: _Rows,
        offsets: _Offsets,
        x: _Floats,
        threads: int,
        /,
        factors: _Items | None = None,
        previous: _Items | None = None,
    ) -> None: ...

class MixAttention:
    def __init__(
        self, kernels: Kernels, weight: _Floats, bias: _Floats, mixing: _Floats, threads: int, /
    ) -> None: ...
    def apply(
        self,
        x: _Floats,
        offsets: _Offsets,
        pooled: _Floats,
        received: _Floats | None,
        threads: int,
        /,
        queries_keys: _Items | None = None,
        summaries: _Floats | None = None,
    ) -> None: ...

# Arrays in the order of csrc/bindings/: what the forward pass had, then the gradients to fill.
def conv_backward(
    kernels: Kernels, windows: Sequence[int], /, *arrays_then_threads: _Items | int
) -> None: ...
def conv_attention(
    kernels: Kernels, window: int, /, *arrays_then_threads: _Items | int
) -> None: ...
def conv_attention_backward(
    kernels: Kernels, window: int, /, *arrays_then_threads: _Items | int
) -> None: ...
def state_attribution(kernels: Kernels, /, *arrays_then_threads: _Items | int) -> None: ...
def lstm_backward(kernels: Kernels, /, *arrays_then_threads: _Items | int) -> None: ...
def mix_attention_backward(kernels: Kernels, /, *arrays_then_threads: _Items | int) -> None: ...

_Packed = tuple[NDArray[np.uint8], _Offsets]  # These are the arguments of `PackedTexts.at`.

def count_lines(data: bytes, /) -> int: ...
def parse_json_lines(
    data: bytes, lines: int, paths: list[list[bytes]], watched_keys: list[bytes], /
) -> tuple[_Offsets, _Offsets, _Offsets, list[_Packed], bool] | None:
    """Return the objects' starts, stops, lines and texts, and whether one has a watched key.

    It returns None for any line that is not plainly right. csrc/records/json.h says which.
    """

def without_members(objects: Sequence[str], keys: list[bytes], /) -> _Packed: ...
def with_members(objects: Sequence[str], members: Sequence[str], end: bytes, /) -> bytes:
    """Return each packed object with its `members`, which start with ", ", followed by `end`."""

def concatenate(
    pieces: list[Sequence[str] | bytes], rows: int, present: NDArray[np.bool_] | None, /
) -> _Packed:
    """Join packed texts and constants, row by row. A row that is not `present` is "null"."""

def json_numbers(numbers: NDArray[np.float64], /) -> _Packed: ...
def with_same_digits(numbers: _Floats, /) -> NDArray[np.float64]: ...
