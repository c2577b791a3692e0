"""What the teachers that are Hugging Face models share: loading, tokenising and batching."""

import json
from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch
import xxhash

from fastcbm.errors import InputError, import_extra
from fastcbm.hub import loading_model, whole_characters
from fastcbm.teachers.base import Teacher

MOST_TOKENS = 512
_MOST_CHARACTERS = 32 * MOST_TOKENS  # This spares the tokenizer what would be cut off anyway.


class TransformerTeacher(Teacher):
    """A teacher that transformers loads.

    Parameters
    ----------
    source : str
        A Hugging Face model's id or folder.
    device : torch.device
        Where it runs.
    """

    model: Any
    batch_tokens = 4096

    def __init__(self, source: str, device: torch.device) -> None:
        self.source, self.device = source, device
        self._transformers = import_extra("transformers", "", "`teacher`")
        with loading_model(self._transformers, source, "teacher") as load:
            self.config = load("AutoConfig")
            self.tokenizer = tokenizer = load("AutoTokenizer", split_special_tokens=True)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        self.config.pad_token_id = tokenizer.pad_token_id
        if len(tokenizer.get_vocab()) <= len(tokenizer.all_special_tokens):
            raise InputError(
                f"The teacher {source} has no tokenizer. Save that beside its weights."
            )

    def _load(self, kind: str) -> set[str]:
        """Load the model as that class of transformers. Return the weights that its files lack."""
        with loading_model(self._transformers, self.source, "teacher") as load:
            model, found = load(
                kind,
                config=self.config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        self._length_limit = min(self.tokenizer.model_max_length, _usable_positions(model))
        self.model = model.to(self.device).eval()
        return {*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])}

    def _digest(self, untrained: Container[str], *facts: object) -> str:
        """Hash all that decides the outputs, and nothing that is drawn at random."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        rules = backend.to_str() if backend else sorted(self.tokenizer.get_vocab().items())
        shape = self.config.to_dict() | {"_name_or_path": ""}
        described = json.dumps([rules, shape, self._length_limit, *facts], default=str)
        digest = xxhash.xxh3_128(described.encode())
        for name, weight in self.model.named_parameters():
            if name not in untrained:
                digest.update(weight.detach().cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def encode(self, texts: Sequence[str], most_tokens: int = MOST_TOKENS) -> list[list[int]]:
        """Return the teacher's own token ids for the start of each text."""
        clean = [whole_characters(text[:_MOST_CHARACTERS]) for text in texts]
        limit = min(most_tokens, self._length_limit)
        found = self.tokenizer(
            clean, truncation=True, max_length=limit, return_special_tokens_mask=True
        )
        # A Unigram vocabulary still finds "</s>" in a text, although special tokens are split.
        reserved = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        return [
            [token for token, added in zip(*row, strict=True) if added or token not in reserved]
            or [self.tokenizer.pad_token_id]  # GPT-2 gives an empty text no token at all.
            for row in zip(found["input_ids"], found["special_tokens_mask"], strict=True)
        ]

    def _padded(self, tokens: list[list[int]]) -> dict[str, torch.Tensor]:
        rows = [torch.tensor(ids) for ids in tokens]
        side, filler = self.tokenizer.padding_side, self.tokenizer.pad_token_id
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, filler, side)
        mask = torch.nn.utils.rnn.pad_sequence(list(map(torch.ones_like, rows)), True, 0, side)
        return {"input_ids": ids.to(self.device), "attention_mask": mask.to(self.device)}

    def _batches(self, tokens: list[list[int]]) -> Iterator[list[int]]:
        """Group the texts' places by length, so that little is spent on padding."""
        order = sorted(range(len(tokens)), key=lambda place: -len(tokens[place]))
        while order:
            count = min(64, max(1, self.batch_tokens // len(tokens[order[0]])))
            yield order[:count]
            order = order[count:]


def _usable_positions(model: Any) -> int:
    """Count the tokens that a model can read. RoBERTa's positions start after its padding index."""
    positions = getattr(model.config, "max_position_embeddings", None) or -1
    if positions < 0:  # Relative positions, as in XLNet and T5, set no limit.
        return MOST_TOKENS
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return positions if padding is None else positions - padding - 1
