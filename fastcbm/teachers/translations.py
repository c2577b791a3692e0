"""Finds the English words that mean most nearly the same as a word of any language."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import xxhash

from fastcbm.branches.network.familiarity import unit
from fastcbm.hub import downloading
from fastcbm.progress import Progress
from fastcbm.teachers.base import Outputs, Teacher
from fastcbm.teachers.sentence_encoder import NativeLinear, SentenceEncoder
from fastcbm.text.batch import Floats

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
NEIGHBOURS, WORDS_AT_ONCE = 8, 1024
_FILES = "tokenizer.json", "tokenizer_config.json", "config.json", "model.safetensors"


class Translations(Teacher):
    """Compares words by a multilingual sentence encoder's vector for each word alone.

    Its outputs are [words, NEIGHBOURS]: the `places` in `english`, and their `cosines`.

    Parameters
    ----------
    english : list of str
        The words to choose from.
    progress : Progress
        It is told of the download, and of the reading of those words.
    """

    def __init__(self, english: list[str], progress: Progress) -> None:
        from huggingface_hub import hf_hub_download

        self.source, self._english, self._progress = MODEL, english, progress
        self.identity = xxhash.xxh3_128_hexdigest(json.dumps([REVISION, english]).encode())
        progress.stage("Loading the multilingual model")
        missing = f"The Hugging Face hub does not give {MODEL}."
        with downloading(MODEL, missing, missing):
            paths = [hf_hub_download(MODEL, name, revision=REVISION) for name in _FILES]
        self._files = Path(paths[0]).parent

    def pieces(self) -> list[str]:
        """Return the pieces of words that the model's vocabulary has, commonest first."""
        vocabulary = json.loads((self._files / _FILES[0]).read_bytes())["model"]["vocab"]
        return [piece.lstrip("▁") for piece, score in vocabulary if score]

    @cached_property
    def _model(self) -> SentenceEncoder:
        return SentenceEncoder(str(self._files), torch.device("cpu"))

    @cached_property
    def _index(self) -> tuple[Floats, NativeLinear]:
        """The mean of the English words' vectors, and a layer that gives the cosine with each."""
        parts = []
        for start in range(0, len(self._english), WORDS_AT_ONCE):
            self._progress.stage("Reading English words", start, len(self._english))
            parts.append(self._model.outputs(self._english[start:][:WORDS_AT_ONCE])["vectors"])
        vectors = np.concatenate(parts, dtype=np.float32)
        return vectors.mean(axis=0), NativeLinear(unit(vectors - vectors.mean(axis=0)))

    def compute(self, texts: Sequence[str]) -> Outputs:
        mean, cosines_of = self._index
        vectors = unit(self._model.compute(texts)["vectors"] - mean)
        cosines, places = cosines_of(torch.from_numpy(vectors)).topk(NEIGHBOURS)
        return {"places": places.int().numpy(), "cosines": cosines.numpy()}
