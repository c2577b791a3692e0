"""The tokenizer and input table of a transformer or of static embeddings."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from fastcbm.errors import InputError
from fastcbm.hub import downloading
from fastcbm.text.library_tokenizer import LibraryTokenizer
from fastcbm.text.tokenizer import INSIDE_WORD, UNKNOWN, Tokenizer, TokenRules

_NEEDS = "`embeddings` takes a model with a tokenizer.json or a vocab.txt, and its weights"
_STATIC = "0_StaticEmbedding/"  # This is where sentence-transformers keeps static embeddings.
# How the input table's name ends in the families of transformers, and in static models.
_TABLES = [
    "word_embeddings.weight",
    "embed_tokens.weight",
    "tok_embeddings.weight",
    "wte.weight",
    "shared.weight",
    "embed_in.weight",
    "word_embedding.weight",
    "embedding.weight",
]
_UNREADABLE = (
    SafetensorError,
    UnpicklingError,
    EOFError,
    RuntimeError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
)


def _fetch(model: str, name: str) -> Path:
    if Path(model).is_dir():
        if not (path := Path(model, name)).is_file():
            raise InputError(f"{model} has no {name}: {_NEEDS}.")
        return path

    from huggingface_hub import hf_hub_download

    unknown = (
        f"{model} is neither a file nor a model that the hub lets you download. "
        "`embeddings` takes minilm, none, cbow, a vector file or a hub model."
    )
    offline = 'To train without a network, use `embeddings="none"`.'
    with downloading(model, unknown, f"{model} has no {name}: {_NEEDS}.", offline):
        return Path(hf_hub_download(model, name))


def _find(model: str, *names: str) -> Path | None:
    """Return the first of these files that the `model` has."""
    for name in names:
        with suppress(InputError):
            return _fetch(model, name)
    return None


def _read_tokenizer(model: str) -> Tokenizer:
    """Run BERT's tokenizer natively, and leave any other to the `tokenizers` library."""
    if not (path := _find(model, "tokenizer.json", _STATIC + "tokenizer.json", "vocab.txt")):
        path = _fetch(model, "tokenizer.json")  # It raises the error that says why.
    if path.suffix == ".txt":
        tokens = path.read_text("utf-8").removesuffix("\n").split("\n")
        found = _find(model, "tokenizer_config.json")
        config = json.loads(found.read_bytes()) if found else {}
        return _wordpiece(tokens, config.get("do_lower_case", True), config.get("strip_accents"))
    library = LibraryTokenizer.of(path.read_text("utf-8"))
    whole = json.loads(library.definition)
    pieces, normalizer = whole["model"], whole.get("normalizer") or {}
    is_bert = pieces.get("continuing_subword_prefix") == INSIDE_WORD and "merges" not in pieces
    if not (is_bert and UNKNOWN in library.tokens):
        return library
    steps = {step.get("type"): step for step in normalizer.get("normalizers", [normalizer])}
    bert = steps.get("BertNormalizer", {"strip_accents": "StripAccents" in steps})
    lowercase = bert.get("lowercase", "Lowercase" in steps)
    return _wordpiece(library.tokens, lowercase, bert.get("strip_accents"))


def _wordpiece(tokens: list[str], lowercase: bool, strip_accents: bool | None) -> Tokenizer:
    if UNKNOWN not in tokens:
        raise ValueError(f"its vocabulary lacks {UNKNOWN}")
    strip_accents = lowercase if strip_accents is None else strip_accents
    return Tokenizer(tokens, TokenRules(True, lowercase, strip_accents))


def _table_name(names: Collection[str]) -> str:
    for ending in _TABLES:
        if found := [name for name in names if f".{name}".endswith(f".{ending}")]:
            return min(found, key=len)
    if "embeddings" not in names:
        raise ValueError("none of its weights is an input table")
    return "embeddings"


def _read_table(model: str) -> NDArray[np.float32]:
    import torch  # Training has loaded it anyway, and numpy has no bf16.

    others = _STATIC + "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"
    path = _find(model, "model.safetensors", *others) or _fetch(model, "model.safetensors")
    if path.suffix == ".bin":
        weights = torch.load(path, "cpu", weights_only=True)
        return weights[_table_name(weights)].detach().float().numpy()
    if path.suffix == ".json":  # Only the shard that has the table is downloaded.
        shards = json.loads(path.read_bytes())["weight_map"]
        path = _fetch(model, Path(shards[_table_name(shards)]).name)
    with safe_open(path, "pt") as file:
        names = set(file.keys())
        table = file.get_tensor(_table_name(names)).float()
        # In model2vec, tokens may share a row, and each may have a weight.
        if "mapping" in names:
            table = table[file.get_tensor("mapping").long()]
        if "weights" in names:
            table = table * file.get_tensor("weights").float()[:, None]
        return table.numpy()


def read_hub_table(model: str) -> tuple[Tokenizer, NDArray[np.float32]]:
    """Return the tokenizer and the input table of a model on the hub, or in a folder."""
    try:
        tokenizer, table = _read_tokenizer(model), _read_table(model)
    except InputError:
        raise
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        cause = "it holds more than tensors" if isinstance(error, UnpicklingError) else cause
        raise InputError(f"Cannot read {model} ({cause}): {_NEEDS}.") from None
    tokens = tokenizer.tokens
    if table.ndim != 2 or not 0 < len(tokens) <= len(table):
        raise InputError(f"{model} has no input table that fits its vocabulary: {_NEEDS}.")
    if not np.isfinite(table).all():
        raise InputError(f"The input table of {model} holds numbers that are not finite.")
    return tokenizer, table[: len(tokens)].copy()
