"""A pretrained encoder and its file. docs/model-format.md describes the file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.network.branch import restored_tokenizer, weight_shapes
from fastcbm.branches.network.quantised import dequantised, quantised
from fastcbm.config import NetworkConfig
from fastcbm.tensor_file import (
    Header,
    check_tensor,
    read_tensors,
    refusing_malformed,
    write_tensors,
)
from fastcbm.text.batch import Floats
from fastcbm.text.tokenizer import Tokenizer, TokenRules

FORMAT_VERSION = 1
SHIPPED_NAME = "english"
SHIPPED_PATH = Path(__file__).with_name(f"{SHIPPED_NAME}.fcbm")
_REMEDY = "Copy or pretrain it again."


@dataclass(frozen=True, eq=False)
class PretrainedNetwork:
    """A network whose last layer gives its teachers' vectors of a text, end to end."""

    config: NetworkConfig
    weights: Weights
    teachers: list[str]
    tokens: int
    """How many tokens it was trained on, over all epochs and runs."""

    @property
    def metric(self) -> Floats:
        """A square matrix that turns features into vectors as far apart as the last layer's."""
        return np.linalg.qr(self.weights["output_weight"]).R


@dataclass(frozen=True, eq=False)
class Encoder:
    """A vocabulary, its embeddings, and a network for each size that reads them, by name."""

    tokenizer: Tokenizer
    embeddings: Floats
    networks: dict[str, PretrainedNetwork]
    fingerprint: str
    """A hash of the texts and settings, by which a resumed run knows its own result."""

    def network_for(self, config: NetworkConfig) -> PretrainedNetwork | None:
        """Return the network whose layers are as wide as those of `config`, if there is one."""
        for network in self.networks.values():
            if (network.config.channels, network.config.hidden) == (config.channels, config.hidden):
                return network
        return None


def save_encoder(encoder: Encoder, path: Path, overwrite: bool = False) -> None:
    """Write the `encoder` to `path` in int8. Only `overwrite` lets it replace a file."""
    rules, networks = encoder.tokenizer.rules, encoder.networks
    header = {
        "kind": "encoder",
        "token_rules": rules.of_vocabulary,
        "networks": {
            size: {"config": asdict(one.config), "teachers": one.teachers, "tokens": one.tokens}
            for size, one in networks.items()
        },
        "fingerprint": encoder.fingerprint,
    }
    tensors = {
        f"{size}.{name}": weight
        for size, network in networks.items()
        for name, weight in network.weights.items()
    }
    tensors = quantised(tensors | {"embeddings": encoder.embeddings}, ("weight", "embeddings"))
    write_tensors(path, FORMAT_VERSION, header, tensors | encoder.tokenizer.stored(), overwrite)


def shipped_encoder() -> Encoder:
    """Load the English encoder that comes with the package. docs/encoder.md is its card."""
    return load_encoder(SHIPPED_PATH)


def load_encoder(path: Path) -> Encoder:
    """Read the encoder at `path`, and raise InputError if the file is not a sound one."""
    header, stored = read_tensors(path, FORMAT_VERSION, "encoder", _REMEDY)
    with refusing_malformed(path, "encoder", _REMEDY):
        return _encoder(header, stored)


def _encoder(header: Header, stored: Weights) -> Encoder:
    tensors = dequantised(stored)
    tokenizer = restored_tokenizer(tensors, TokenRules(**header["token_rules"]))
    tokens, embeddings = tokenizer.tokens, tensors["embeddings"]
    check_tensor("embeddings", embeddings, "float32", (len(tokens), embeddings.shape[1]))
    networks = {}
    for size, entry in header["networks"].items():
        config, weights = NetworkConfig(**entry["config"]), {}
        outputs = len(tensors[f"{size}.output_bias"])
        for name, shape in weight_shapes(config, embeddings.shape[1], outputs).items():
            weights[name] = tensors[f"{size}.{name}"]
            check_tensor(name, weights[name], "float32", shape)
        networks[size] = PretrainedNetwork(config, weights, entry["teachers"], entry["tokens"])
    return Encoder(tokenizer, embeddings, networks, header["fingerprint"])
