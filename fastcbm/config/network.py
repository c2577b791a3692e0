"""The shape of the network."""

from dataclasses import dataclass
from typing import Literal

from fastcbm.config.option import Settings, option
from fastcbm.errors import InputError

Recurrent = Literal["mix", "attention", "mean", "serial", "none"]
ConvPooling = Literal["max", "attention"]
Size = Literal["paper", "small"]
WIDTH_STEP = 16  # The floats in the widest vector register.


@dataclass(frozen=True)
class NetworkConfig(Settings):
    """The shape of the network. The defaults are CBM's."""

    conv_windows: tuple[int, ...] = option((2, 3, 4, 5), "The tokens that each convolution spans.")
    deep_branches: int = option(
        3, "How many convolutions, counted from the last, are followed by a second.", least=0
    )
    channels: int = option(256, "The width of each convolution, a multiple of 16.")
    hidden: int = option(256, "The width of the Bi-LSTM, a multiple of 16.")
    heads: int = option(8, "The number of attention heads.", least=1)
    head_width: int = option(64, "The width of each attention head, a multiple of 16.")
    window_tokens: int = option(
        512, "A longer text is cut into windows of at most this many tokens.", least=1, most=4096
    )
    recurrent: Recurrent = option(
        "mix",
        "What reads the Bi-LSTM: MIX attention, plain attention, a mean, or in serial the "
        "convolution.",
    )
    conv_pooling: ConvPooling = option("max", "How a convolution's outputs become one vector.")
    dense_units: int = option(
        0, "The width of an extra ReLU layer before the output, or 0 for none.", least=0
    )
    fixed_channel: bool = option(
        False, "Whether the embeddings come twice, with the first copy left as it started."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("channels", "hidden", "head_width"):
            width = getattr(self, name)
            if width <= 0 or width % WIDTH_STEP:
                raise InputError(f"`{name}` must be a multiple of {WIDTH_STEP}, not {width}.")
        if self.conv_windows or self.recurrent != "attention":
            narrowest = min(self.conv_windows, default=0)
            if not isinstance(narrowest, int) or narrowest < 1:
                raise InputError(f"Every conv window must be at least 1, not {narrowest!r}.")
        front = len(self.conv_windows), self.deep_branches, self.recurrent
        if self.conv_pooling == "attention" and front != (1, 0, "none"):
            raise InputError("Attention pools one conv window, with no deep or recurrent branch.")
        if self.deep_branches > front[0]:
            raise InputError(f"`deep_branches` must be between 0 and {front[0]}, not {front[1]}.")

    @property
    def attends(self) -> bool:
        """Whether the Bi-LSTM's states go through `mix_attention`."""
        return self.recurrent in ("mix", "attention")

    @property
    def conv_width(self) -> int:
        return len(self.conv_windows) * self.channels

    @property
    def joined_width(self) -> int:
        """The width of the branches' features, once they are one vector."""
        if self.attends:
            return self.heads * self.head_width
        return self.hidden if self.recurrent == "mean" else self.conv_width


SIZES: dict[Size, NetworkConfig] = {
    "paper": NetworkConfig(),
    "small": NetworkConfig(channels=128, hidden=128, heads=4),  # The narrowest that CUDA covers.
}
