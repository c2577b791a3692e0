"""A trained n-gram branch, and its scorer."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.architecture import Weights
from fastcbm.branches.base import Branch, Outputs, Scorer
from fastcbm.config import Arch, RunSettings
from fastcbm.tensor_file import Header, check_tensor
from fastcbm.text.batch import Floats
from fastcbm.text.tokenizer import TokenRules

if TYPE_CHECKING:
    from fastcbm.branches.fitting import FitJob, Fitted
    from fastcbm.branches.graph import Exported, Graph

BLOCK = _C.NGRAM_BLOCK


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
        return {}, {f"ngram_{array.name}": getattr(self, array.name) for array in fields(self)[:-1]}

    @classmethod
    def restored(cls, header: Header, tensors: Weights, rules: TokenRules, outputs: int) -> Self:
        arrays = {array.name: tensors.pop(f"ngram_{array.name}") for array in fields(cls)[:-1]}
        branch = cls(**arrays, rules=rules.for_words)
        check_tensor("ngram_bias", branch.bias, "float32", (outputs,))
        check_tensor("ngram_idf", branch.idf, "float32", (branch.keys.size + 1,))
        check_tensor("ngram_weights", branch.weights, "uint16", branch.weights.shape)
        branch.scorer(RunSettings(threads=1))  # It checks the other shapes, and every index.
        return branch

    def export(self, graph: "Graph") -> "Exported":
        from fastcbm.branches.ngram.export import export_ngrams

        return export_ngrams(graph, self)

    def facts(self) -> dict[str, Any]:
        return {"ngram_features": len(self.keys)}

    def weights_of(self, output: int) -> Floats:
        """Return one output's weight for every feature."""
        entries = np.flatnonzero(self.blocks == output // BLOCK)
        features = self.starts.searchsorted(entries, "right") - 1
        column = np.zeros(len(self.keys), np.uint32)
        column[features] = self.weights[entries, output % BLOCK]
        return (column << 16).view(np.float32)

    @cached_property
    def _native(self) -> _C.NgramScorer:
        return _C.NgramScorer(*self.stored()[1].values())

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return NgramBranch, (*self.stored()[1].values(), self.rules)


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
