"""A trained network with its vocabulary, and how it is stored."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastcbm import presets
from fastcbm.architecture import Weights
from fastcbm.branches.base import Branch
from fastcbm.branches.network.familiarity import MEANS
from fastcbm.branches.network.quantised import SCALES
from fastcbm.branches.network.scorer import NetworkScorer
from fastcbm.config import Arch, NetworkConfig, RunSettings
from fastcbm.tensor_file import Header, check_tensor, require
from fastcbm.text.library_tokenizer import LibraryTokenizer
from fastcbm.text.tokenizer import UNKNOWN, Tokenizer, TokenRules

if TYPE_CHECKING:
    from fastcbm.branches.fitting import FitJob, Fitted
    from fastcbm.branches.graph import Exported, Graph


@dataclass(frozen=True, eq=False)
class NetworkBranch(Branch):
    """A network of any preset. Its weights have the names of `nn.Network`'s parameters."""

    name, title, share, is_dense = "network", "network", 0.6, True
    surely_familiar = 0.65

    config: NetworkConfig
    tokenizer: Tokenizer
    weights: Weights

    @property
    def is_compact(self) -> bool:
        """Whether its table is in int8 and its matrices fit float16, as from format 3 on."""
        return "embeddings" + SCALES in self.weights

    @property
    def measures_familiarity(self) -> bool:
        return MEANS in self.weights

    @staticmethod
    def is_in(arch: Arch) -> bool:
        return presets.has_network(arch)

    @staticmethod
    def fit(job: "FitJob") -> "Fitted":
        from fastcbm.branches.network.fit import fit_network

        return fit_network(job)

    def scorer(self, settings: RunSettings) -> NetworkScorer:
        return NetworkScorer(self.config, self.tokenizer, self.weights, settings)

    def stored(self) -> tuple[Header, Weights]:
        header = {"config": asdict(self.config), "token_rules": asdict(self.tokenizer.rules)}
        halved = matrices(self.weights) if self.is_compact else []
        halves = {name: self.weights[name].astype(np.float16) for name in halved}
        return header, self.weights | halves | self.tokenizer.stored()

    @classmethod
    def restored(cls, header: Header, tensors: Weights, rules: TokenRules, outputs: int) -> Self:
        config, tokenizer = NetworkConfig(**header["config"]), restored_tokenizer(tensors, rules)
        tokens, width = tokenizer.tokens, tensors["embeddings"].shape[-1]
        shapes = weight_shapes(config, width, outputs)
        shapes["embeddings"] = len(tokens), max(1, width)
        if is_compact := "embeddings" + SCALES in tensors:
            shapes["embeddings" + SCALES] = len(tokens), 1
        if MEANS in tensors:
            shapes[MEANS] = max(1, len(tensors[MEANS])), shapes["output_weight"][1]
        weights = {name: tensors.pop(name) for name in shapes}
        dtypes = dict.fromkeys(halved := matrices(shapes) if is_compact else [], "float16")
        dtypes["embeddings"] = "int8" if is_compact else "float16"
        for name, weight in weights.items():
            check_tensor(name, weight, dtypes.get(name, "float32"), shapes[name])
        weights.update({name: weights[name].astype(np.float32) for name in halved})
        return cls(config, tokenizer, weights)

    def export(self, graph: "Graph") -> "Exported":
        from fastcbm.branches.network.export import export_network

        return export_network(graph, self)

    def facts(self) -> dict[str, Any]:
        return {"network": asdict(self.config), "vocabulary": len(self.tokenizer.tokens)}


def matrices(names: Iterable[str]) -> list[str]:
    """Pick the weights that a compact network keeps in float16. The last layer's may not fit."""
    return [name for name in names if name.endswith("weight") and name != "output_weight"]


def restored_tokenizer(tensors: Weights, rules: TokenRules) -> Tokenizer:
    """Take what `Tokenizer.stored` gave out of `tensors`, and raise ValueError if it is wrong."""
    name = "tokenizer" if "tokenizer" in tensors else "vocabulary"
    check_tensor(name, stored := tensors.pop(name), "uint8", (stored.size,))
    rules.splitter()  # This checks their types.
    if name == "tokenizer":
        return LibraryTokenizer.of(stored.tobytes().decode(), rules)
    tokens = stored.tobytes().decode().split("\n")
    require(UNKNOWN in tokens, f"its vocabulary lacks {UNKNOWN}")
    return Tokenizer(tokens, rules)


def weight_shapes(config: NetworkConfig, width: int, outputs: int) -> dict[str, tuple[int, ...]]:
    """Return the shapes of `nn.Network`'s parameters, without importing torch."""
    channels, hidden, joined = config.channels, config.hidden, config.joined_width
    shapes: dict[str, tuple[int, ...]] = {}

    def add(layer: str, *shape: int) -> None:
        shapes.update({f"{layer}_weight": shape, f"{layer}_bias": shape[:-1]})

    if windows := config.conv_windows:
        inputs = hidden if config.recurrent == "serial" else width
        shapes["conv_first_weight"] = sum(windows), channels, inputs
        shapes["conv_first_bias"] = len(windows), channels
        if config.conv_pooling == "attention":
            shapes["conv_query"] = (channels,)
        else:
            shapes["conv_second_weight"] = config.deep_branches, 2, channels, channels
            shapes["conv_second_bias"] = config.deep_branches, channels
    if config.recurrent != "none":
        shapes["lstm_input_weight"] = 2, 4 * hidden, width
        shapes["lstm_recurrent_weight"] = 2, 4 * hidden, hidden
        shapes["lstm_bias"] = 2, 4 * hidden
    if config.attends:
        add("attention", 3, joined, hidden)
    if config.recurrent == "mix":
        shapes["attention_mixing"] = config.heads, config.heads
    if windows and config.recurrent not in ("none", "serial"):
        add("fuse", joined, config.conv_width)
    if config.dense_units:
        add("dense", config.dense_units, joined)
    add("output", outputs, config.dense_units or joined)
    return shapes
