"""Dead channels of the convolutions start anew, and the network's answers stay."""

import numpy as np
import pytest
import torch

from fastcbm.branches.network.encoder import shipped_encoder
from fastcbm.branches.network.revival import revived
from fastcbm.nn.layers import ReferenceLayers
from fastcbm.nn.network import Network
from fastcbm.ops import reference


@pytest.mark.parametrize("size", ["paper", "small"])
def test_revived_channels_fire_and_hardly_change_an_output(example, size):
    encoder = shipped_encoder()
    config, texts = encoder.networks[size].config, encoder.tokenizer.encode(example[0][::2])
    before = encoder.networks[size].weights | {"embeddings": encoder.embeddings}
    before["conv_first_bias"] = before["conv_first_bias"].copy()
    before["conv_first_bias"][:, :20] = -1000

    def live_share_and_outputs(weights):
        network, table = Network.from_weights(config, weights)
        with torch.no_grad():
            vectors, convolutions = table[texts.ids][None], network.weights.of("conv")
            peaks = reference.conv(vectors, None, config.conv_windows, *convolutions)
            outputs = network(texts.take(np.arange(16)), table, layers=ReferenceLayers)
        return (peaks > 0).float().mean(), outputs

    was_live, expected = live_share_and_outputs(before)
    is_live, actual = live_share_and_outputs(before | revived(config, before, texts.ids, 0))
    assert was_live < 0.97 < is_live
    assert (actual - expected).norm() < 0.1 * expected.norm()
