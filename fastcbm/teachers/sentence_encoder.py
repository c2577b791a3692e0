"""A sentence encoder as a teacher: it gives a vector for each text, and one for each token."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcbm import _C, cpu
from fastcbm.errors import InputError
from fastcbm.hub import loading_model
from fastcbm.teachers.base import Outputs
from fastcbm.teachers.transformer import TransformerTeacher
from fastcbm.text.batch import Floats

_EXAMPLES = "such as intfloat/e5-small-v2 or sentence-transformers/all-MiniLM-L6-v2"
_OTHER_KINDS = {
    "Classification": "a classifier",
    "QuestionAnswering": "a question answerer",
    "CausalLM": "a text generator",
    "LMHead": "a text generator",
    "ConditionalGeneration": "a text generator",
}


def _other_kind(config: Any) -> str | None:
    classes = " ".join(config.architectures or [])
    kinds = [kind for mark, kind in _OTHER_KINDS.items() if mark in classes]
    generates = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    return next(iter(kinds), "a text generator" if generates else None)


def is_sentence_encoder(config: Any) -> bool:
    """Tell whether the Hugging Face model with this `config` can give a vector for each text."""
    return not _other_kind(config)


class NativeLinear(torch.nn.Module):
    """A linear layer on our kernels. In int8 a teacher is four times as fast as in fp32."""

    def __init__(self, weight: Floats, bias: Floats | None = None) -> None:
        super().__init__()
        self._width = len(weight)
        self._packed = _C.Linear(cpu.kernels(cpu.fast_precisions()[0]), weight, bias, 1)

    def forward(self, x: Tensor) -> Tensor:
        out = x.new_empty(*x.shape[:-1], self._width)
        rows = x.reshape(-1, x.shape[-1]).contiguous().numpy()
        self._packed.apply(rows, out.view(-1, self._width).numpy(), torch.get_num_threads())
        return out


class SentenceEncoder(TransformerTeacher):
    """A frozen transformer that turns a text into a vector.

    Its outputs are `vectors`, one of length 1 for each text. With `with_tokens` there are also
    `ids`, the texts' tokens end to end; `lengths`, how many each text has; and each token's vector,
    which is its row of the int8 `token_vectors` times its entry in `token_scales`.

    Parameters
    ----------
    source : str
        A Hugging Face model's id or folder.
    device : torch.device
        Where it runs.
    with_tokens : bool
        Whether the outputs include the tokens' vectors.
    """

    def __init__(self, source: str, device: torch.device, with_tokens: bool = False) -> None:
        super().__init__(source, device)
        if kind := _other_kind(self.config):
            raise self._unfit(f"is {kind}")
        self._with_tokens, self._pooling = with_tokens, self._read_pooling()
        untrained = self._load("AutoModel")
        if missing := sorted(name for name in untrained if not name.startswith("pooler.")):
            raise self._unfit(f"lacks weights, among them {missing[0]}")
        self.width: int = self.config.hidden_size
        self.identity = self._digest(untrained, self._pooling, with_tokens)
        if device.type == "cpu":
            self._use_native_layers()

    def _use_native_layers(self) -> None:
        self.batch_tokens = 384  # A layer's values then stay in the core's cache.
        for parent in list(self.model.modules()):
            for name, layer in parent.named_children():
                if isinstance(layer, torch.nn.Linear):
                    weight, bias = layer.weight.numpy(force=True), layer.bias
                    offsets = None if bias is None else bias.numpy(force=True)
                    setattr(parent, name, NativeLinear(weight, offsets))

    def _unfit(self, flaw: str) -> InputError:
        return InputError(
            f"The teacher {self.source} {flaw}. Name a sentence encoder, {_EXAMPLES}."
        )

    def _read_pooling(self) -> str:
        """Read how sentence-transformers pools this model's tokens. A plain model takes a mean."""
        with loading_model(self._transformers, self.source, "teacher"):
            try:
                path = self._transformers.utils.cached_file(self.source, "1_Pooling/config.json")
            except OSError:
                return "mean"
            with open(path, "rb") as file:
                settings = json.load(file)
        modes = [
            name.split("_")[2] for name, on in settings.items() if on is True and "mode" in name
        ]
        mode = settings.get("pooling_mode") or "+".join(modes)
        if mode not in ("mean", "cls"):
            raise self._unfit(f"pools its tokens by {mode}, and only mean and cls are supported")
        return mode

    @torch.inference_mode()
    def compute(self, texts: Sequence[str]) -> Outputs:
        tokens = self.encode(texts)
        states: dict[int, Tensor] = {}
        for batch in self._batches(tokens):
            inputs = self._padded([tokens[place] for place in batch])
            with torch.autocast("cuda", enabled=self.device.type == "cuda"):
                hidden = self.model(**inputs).last_hidden_state
            real = hidden[inputs["attention_mask"].bool()].float().cpu()
            states.update(zip(batch, real.split([len(tokens[at]) for at in batch]), strict=True))
        ordered = [states[place] for place in range(len(texts))]
        pooled = torch.stack([x.mean(0) if self._pooling == "mean" else x[0] for x in ordered])
        outputs = {"vectors": torch.nn.functional.normalize(pooled).half().numpy()}
        if not self._with_tokens:
            return outputs
        rows = torch.cat(ordered)
        scales = rows.abs().amax(1).clamp(min=1e-12) / 127
        return outputs | {
            "ids": np.concatenate(tokens).astype(np.int32),
            "lengths": np.array(list(map(len, tokens))),
            "token_vectors": (rows / scales[:, None]).round().to(torch.int8).numpy(),
            "token_scales": scales.numpy(),
        }
