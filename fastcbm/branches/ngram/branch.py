"""A trained n-gram branch, and its scorer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.architecture import Weights
from fastcbm.branches.base import Branch, Outputs, Scorer
from fastcbm.config import Arch, RunSettings
from fastcbm.tensor_file import Header, check_tensor, require
from fastcbm.text.batch import Floats
from fastcbm.text.tokenizer import TokenRules

if TYPE_CHECKING:
    from fastcbm.branches.fitting import FitJob, Fitted
    from fastcbm.branches.graph import Exported, Graph

_ARRAYS = "keys", "idf", "starts", "blocks", "weights", "bias"


@dataclass(frozen=True, eq=False)
class NgramBranch(Branch):
    """A linear model over hashed n-grams. docs/model-format.md describes the arrays."""

    name, title, share = "ngram", "n-gram branch", 0.4

    keys: NDArray[np.uint64]
    idf: Floats
    starts: NDArray[np.int32]
    blocks: NDArray[np.int32]
    weights: NDArray[np.uint16]
    bias: Floats
    rules: TokenRules
    with_characters: bool = False
    """Whether its features include character n-grams."""

    @property
    def measures_familiarity(self) -> bool:
        return True  # It is the share of a text's words and stems that have weights.

    @staticmethod
    def is_in(arch: Arch) -> bool:
        return arch.endswith("ngram")

    @staticmethod
    def fit(job: "FitJob") -> "Fitted":
        from fastcbm.branches.ngram.fit import fit_ngram_branch

        return fit_ngram_branch(job)

    def scorer(self, settings: RunSettings) -> "NgramScorer":
        return NgramScorer(self._native, self.rules.splitter(), settings.thread_count)

    def stored(self) -> tuple[Header, Weights]:
        arrays = {f"ngram_{name}": getattr(self, name) for name in _ARRAYS}
        return {"character_ngrams": self.with_characters}, arrays

    @classmethod
    def restored(cls, header: Header, tensors: Weights, rules: TokenRules, outputs: int) -> Self:
        arrays = {name: tensors.pop(f"ngram_{name}") for name in _ARRAYS}
        with_characters = header.get("character_ngrams", False)
        require(isinstance(with_characters, bool), "bad character_ngrams")
        branch = cls(**arrays, rules=rules.for_words, with_characters=with_characters)
        check_tensor("ngram_bias", branch.bias, "float32", (outputs,))
        check_tensor("ngram_idf", branch.idf, "float32", (branch.keys.size + 1,))
        check_tensor("ngram_weights", branch.weights, "uint16", branch.weights.shape)
        branch.scorer(RunSettings(threads=1))  # It checks the other shapes, and every index.
        return branch

    def export(self, graph: "Graph") -> "Exported":
        from fastcbm.branches.ngram.export import export_ngrams

        return export_ngrams(graph, self)

    def facts(self) -> dict[str, Any]:
        return {"ngram_features": len(self.keys), "character_ngrams": self.with_characters}

    @property
    def width(self) -> int:
        """How many outputs a block of weights is for."""
        return self.weights.shape[1]

    @property
    def is_sparse(self) -> bool:
        """Whether it was fitted as a model of many classes, whose outputs are logits."""
        return self.width == 1 < len(self.bias)

    @property
    def has_short_keys(self) -> bool:
        """Whether only the upper half of each hash counts, as in a model of limited size."""
        return bool(len(self.keys)) and np.array_equal(shortened(self.keys), self.keys)

    def weights_of(self, output: int) -> Floats:
        """Return one output's weight for every feature."""
        entries = np.flatnonzero(self.blocks == output // self.width)
        column = np.zeros(len(self.keys), np.float32)
        features = self.starts.searchsorted(entries, "right") - 1
        column[features] = from_bf16(self.weights[entries, output % self.width])
        return column

    @cached_property
    def _native(self) -> _C.NgramScorer:
        arrays = self.keys, self.idf, self.starts, self.blocks, self.weights, self.bias
        return _C.NgramScorer(*arrays, self.with_characters)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return NgramBranch, (*self.stored()[1].values(), self.rules, self.with_characters)


def shortened(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the `keys` with their lower halves set to zero."""
    return keys & np.uint64(0xFFFFFFFF << 32)


def to_bf16(values: Floats) -> NDArray[np.uint16]:
    """Round `values` to bf16, which numpy holds as integers."""
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def from_bf16(bits: NDArray[np.uint16]) -> Floats:
    """Undo `to_bf16`."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


@dataclass
class NgramScorer(Scorer):
    """Runs the n-gram branch, always on the CPU."""

    native: _C.NgramScorer
    splitter: _C.Splitter
    threads: int

    def score(self, texts: Sequence[str]) -> Outputs:
        return Outputs(*self.native.apply(self.splitter, texts, self.threads))

    def attribute(self, texts: tuple[str, ...], directions: Floats, scored: object) -> object:
        return self.native.weigh_words(self.splitter, texts, directions, self.threads)
