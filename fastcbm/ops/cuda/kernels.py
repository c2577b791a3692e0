"""Runs each op on a GPU. The arguments and results are those of the op of the same name."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastcbm.ops.cuda import launch

# Nothing here may wait for the GPU, or a CUDA graph could not hold it. A short step is mostly
# launches, so products read and write strided views where a copy would be one more.

UNSORTED_TEXTS = 256  # So few run all at once in the LSTM, where their order does not matter.


def conv(
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    windows: Sequence[int],
    first_bias: Tensor,
    second_weight: Tensor,
    second_bias: Tensor,
    uses: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Run the convolutions and their max-pooling on the GPU."""
    texts, features = offsets.shape[0] - 1, first_bias.numel()
    pooled, winners = table.new_empty(texts, features), rows.new_empty(texts, features)
    best = rows.new_empty(launch.native().conv_slots(texts, rows.shape[0]), features)
    given = table, rows, offsets, windows, first_bias
    launch.launch("conv", table.dtype, *given, pooled, winners, second_weight, second_bias, best)
    return pooled, winners


def conv_backward(
    d_pooled: Tensor,
    pooled: Tensor,
    winners: Tensor,
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    first_bias: Tensor,
    second_weight: Tensor,
    uses: Tensor | None,
    windows: Sequence[int],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `conv`."""
    (branches, channels), deep = first_bias.shape, second_weight.shape[0]
    positions = rows.shape[0] + offsets.shape[0] - 1
    maps, places = table.new_empty(deep, positions, channels), rows.new_empty(rows.shape[0], 2)
    # The three are the gradients of the first convolution, of the output, and of the one before.
    d_maps = table.new_empty(positions, branches, 3, channels)
    given = table, rows, offsets, windows, first_bias, d_pooled, winners
    launch.launch("conv_backward", table.dtype, *given, maps, d_maps, places)

    d_deep = d_maps[:, branches - deep :].transpose(0, 1)
    d_outputs = d_deep[:, :, 1:].flatten(2)
    d_weight = (d_outputs.mT @ maps).view_as(second_weight)
    d_relu = d_outputs @ second_weight.flatten(1, 2)
    torch.ops.aten.threshold_backward.grad_input(d_relu, maps, 0, grad_input=d_deep[:, :, 0])
    d_biases = table.new_empty(2, branches, channels)
    torch.sum(d_maps[:, :, :2].transpose(1, 2), 0, out=d_biases)

    blocks = [(3 * at * channels, k) for at, window in enumerate(windows) for k in range(window)]
    d_table = table.new_empty(table.shape)
    _table_gradient(d_maps.flatten(1), blocks, rows, uses, places, d_table)
    return d_table, d_biases, d_weight


def _table_gradient(
    source: Tensor,
    blocks: list[tuple[int, int]],
    rows: Tensor,
    uses: Tensor | None,
    places: Tensor | None,
    out: Tensor,
) -> None:
    if uses is None:
        ranked, order = rows.sort(stable=True)
        each_row = torch.arange(out.shape[0], dtype=rows.dtype, device=rows.device)
        uses = torch.cat([torch.searchsorted(ranked, each_row, right=True), order]).int()
    launch.launch("table_gradient", out.dtype, source, blocks, uses, places, out)


def _launch_lstm(name: str, offsets: Tensor, weight: Tensor, *rest: Tensor | None) -> None:
    texts, native, device = offsets.shape[0] - 1, launch.native(), weight.get_device()
    order = mailboxes = None
    if texts > UNSORTED_TEXTS:
        # A sort takes a pass for each byte of its keys, and needs no more than a rough length.
        lengths = offsets.diff().clamp_(max=torch.iinfo(torch.int16).max).short()
        order = lengths.argsort(stable=True, descending=True)
    if not native.has_clusters(device):
        mailboxes = offsets.new_zeros(native.lstm_mailbox_words(device, texts, weight.shape[2]))
    launch.launch(name, weight.dtype, offsets, order, mailboxes, weight, *rest)


def lstm(
    table: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    uses: Tensor | None,
    saving: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run the Bi-LSTM on the GPU. With `saving`, keep what `lstm_backward` needs."""
    tokens, hidden = rows.shape[0], recurrent_weight.shape[2]
    states = table.new_empty(2, tokens, hidden)
    factors = table.new_empty(tokens if saving else 0, 2, 6 * hidden)
    previous = table.new_empty(tokens if saving else 0, 2, hidden)
    saved = (factors, previous) if saving else (None, None)
    _launch_lstm("lstm", offsets, recurrent_weight, table, rows, states, *saved)
    return states[0] + states[1], factors, previous


def lstm_backward(
    d_x: Tensor,
    factors: Tensor,
    previous: Tensor,
    rows: Tensor,
    offsets: Tensor,
    recurrent_weight: Tensor,
    uses: Tensor | None,
    table_rows: int,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of `lstm`."""
    tokens, hidden = d_x.shape
    d_gates, d_table = d_x.new_empty(tokens, 2, 4 * hidden), d_x.new_empty(table_rows, 8 * hidden)
    _launch_lstm("lstm_backward", offsets, recurrent_weight, d_x, factors, d_gates)
    _table_gradient(d_gates.flatten(1), [(0, 0)], rows, uses, None, d_table)
    return d_table, d_gates.permute(1, 2, 0) @ previous.transpose(0, 1)


def _by_head(pooled: Tensor, heads: int) -> Tensor:
    return pooled.unflatten(1, (heads, -1)).transpose(0, 1)


def mix_attention(
    x: Tensor, offsets: Tensor, weight: Tensor, bias: Tensor, mixing: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Run MIX attention on the GPU, and return also what its backward pass needs."""
    (tokens, width), texts, heads = x.shape, offsets.shape[0] - 1, mixing.shape[0]
    queries_keys = torch.addmm(bias[:2].flatten(), x, weight[:2].flatten(0, 1).T)
    log_sums, received = (x.new_empty(tokens, heads, dtype=torch.float32) for _ in range(2))
    summaries, pooled = x.new_empty(texts, heads, width), x.new_empty(texts, weight.shape[1])
    given = x, offsets, queries_keys, mixing
    launch.launch("mix_attention", dtype, *given, log_sums, received, summaries, pooled, bias[2])
    values = weight[2].unflatten(0, (heads, -1))
    _by_head(pooled, heads).baddbmm_(summaries.transpose(0, 1), values.mT)
    return pooled, received, queries_keys, summaries, log_sums


def mix_attention_backward(
    d_pooled: Tensor,
    d_received: Tensor | None,
    x: Tensor,
    offsets: Tensor,
    weight: Tensor,
    mixing: Tensor,
    received: Tensor,
    queries_keys: Tensor,
    summaries: Tensor,
    log_sums: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of `mix_attention`."""
    texts, heads, _ = summaries.shape
    d_x, d_weight, d_both, d_summaries = (
        x.new_empty(like.shape) for like in (x, weight, queries_keys, summaries)
    )
    d_heads = _by_head(d_pooled, heads)
    torch.bmm(d_heads, weight[2].unflatten(0, (heads, -1)), out=d_summaries.transpose(0, 1))
    torch.bmm(d_heads.mT, summaries.transpose(0, 1), out=d_weight[2].unflatten(0, (heads, -1)))

    tiles = launch.native().attention_tiles(texts, x.shape[0])
    d_small = x.new_empty(tiles, 3 * weight.shape[1] + mixing.numel())
    given = x, offsets, queries_keys, mixing, log_sums, received, d_summaries, d_pooled, d_received
    scratch = received.new_empty(2, *received.shape)
    launch.launch("mix_attention_backward", x.dtype, *given, scratch, d_x, d_both, d_small)
    torch.mm(d_both.T, x, out=d_weight[:2].flatten(0, 1))
    return d_x.addmm_(d_both, weight[:2].flatten(0, 1)), d_weight, d_small.sum(0)
