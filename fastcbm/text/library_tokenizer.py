"""A tokenizer that Hugging Face's `tokenizers` runs, such as a Unigram or a BPE one."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcbm import _C
from fastcbm.text.batch import Batch, Floats, Indices, offsets_of
from fastcbm.text.tokenizer import Tokenizer, TokenRules

# The library has its own rules for case and accents.
RULES = TokenRules(wordpiece=True, lowercase=False)
_SPAN = np.dtype([("start", np.int32), ("end", np.int32), ("weight", np.float32)])


@dataclass(frozen=True)
class LibraryTokenizer(Tokenizer):
    """Its `rules` clean a text, and the library then splits it as the `definition` says."""

    definition: str
    """The contents of a tokenizer.json."""

    @classmethod
    def of(cls, definition: str, rules: TokenRules = RULES) -> Self:
        """Read a `definition`, and raise ValueError if it is no sound one.

        It loses its special tokens, padding and truncation, since every text is read whole as text.
        """
        whole = json.loads(definition)
        whole |= {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
        if "dropout" in whole["model"]:
            whole["model"]["dropout"] = None
        vocabulary = whole["model"]["vocab"]
        if isinstance(vocabulary, dict):
            tokens = sorted(vocabulary, key=vocabulary.__getitem__)
            if [vocabulary[token] for token in tokens] != list(range(len(tokens))):
                raise ValueError("the ids of its tokenizer have gaps")
        else:
            tokens = [token for token, _ in vocabulary]
        tokenizer = cls(tokens, rules, json.dumps(whole, ensure_ascii=False, separators=(",", ":")))
        tokenizer.encode(["A text, with a rare sign: \U00010348"])
        return tokenizer

    @cached_property
    def _library(self) -> Any:
        import tokenizers

        return tokenizers.Tokenizer.from_str(self.definition)

    @cached_property
    def _splitter(self) -> _C.Splitter:
        return self.rules.splitter()

    def _encodings(self, texts: Iterable[str], with_spans: bool = False) -> list[Any]:
        plain = self._splitter.plain_texts(texts)
        try:
            encode = self._library.encode_batch if with_spans else self._library.encode_batch_fast
            # Given several texts, the library would use every core, whatever `threads` says.
            return [encode([text], add_special_tokens=False)[0] for text in plain]
        except Exception as error:  # It raises no narrower class.
            raise ValueError(f"its tokenizer fails: {error}") from None

    def encode(self, texts: Iterable[str], threads: int = 1) -> Batch:
        ids = [encoding.ids for encoding in self._encodings(texts)]
        offsets = offsets_of(np.fromiter(map(len, ids), np.int64, len(ids)))
        return Batch(np.fromiter(chain.from_iterable(ids), np.int32, offsets[-1]), offsets)

    def weigh_words(
        self, texts: tuple[str, ...], weights: Floats, offsets: Indices, threads: int
    ) -> object:
        scored = [texts[index] for index in np.flatnonzero(np.diff(offsets))]
        spans = [span for found in self._encodings(scored, True) for span in found.offsets]
        starts, ends = np.array(spans, np.int32).reshape(-1, 2).T
        tokens = np.empty(len(spans), _SPAN)
        # A token that is only a space may have no width, and must still reach a word.
        tokens["start"], tokens["end"] = np.minimum(starts, ends - 1), ends.clip(1)
        tokens["weight"] = weights
        return _C.weigh_spans(self._splitter, texts, tokens, offsets, threads)

    @cached_property
    def _merges(self) -> list[tuple[str, str, str]]:
        """The two parts and the result of each of BPE's merges. Another model has none."""
        model = json.loads(self._library.to_str())["model"]  # Older files spell them otherwise.
        prefix = model.get("continuing_subword_prefix") or ""
        return [(a, b, a + b.removeprefix(prefix)) for a, b in model.get("merges", ())]

    def with_parts(self, ids: Sequence[int]) -> list[int]:
        wanted = {self.tokens[at] for at in ids}
        for left, right, merged in sorted(self._merges, key=lambda merge: -len(merge[2])):
            if merged in wanted:
                wanted |= {left, right}
        return [at for at, token in enumerate(self.tokens) if token in wanted]

    def keeping(self, ids: Sequence[int]) -> Self:
        whole = json.loads(self._library.to_str())
        model, kept = whole["model"], {self.tokens[old]: new for new, old in enumerate(ids)}
        if model["type"] == "Unigram":
            model["vocab"] = [model["vocab"][old] for old in ids]
            if model["unk_id"] is not None:
                model["unk_id"] = kept[self.tokens[model["unk_id"]]]
        else:
            model["vocab"] = kept
        if model["type"] == "BPE":
            model["merges"] = [merge[:2] for merge in self._merges if kept.keys() >= set(merge)]
        return self.of(json.dumps(whole), self.rules)

    def spellings(self) -> list[str]:
        decoder = self._library.decoder
        is_bytes = type(decoder).__name__ == "ByteLevel"
        return [decoder.decode([token]) if is_bytes else token for token in self.tokens]

    def stored(self) -> dict[str, NDArray[Any]]:
        return {"tokenizer": np.frombuffer(self.definition.encode(), np.uint8)}
