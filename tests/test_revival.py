"""Dead channels of the convolutions start anew, and the network's answers stay."""

import numpy as np
import pytest
import torch

import fastcbm
from fastcbm.branches.network import revival
from fastcbm.branches.network.encoder import shipped_encoder
from fastcbm.branches.network.frozen import FrozenFit
from fastcbm.branches.network.revival import revived
from fastcbm.nn.layers import ReferenceLayers
from fastcbm.nn.network import Network
from fastcbm.ops import reference
from fastcbm.text.batch import Batch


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
    is_live, actual = live_share_and_outputs(before | revived(config, before, texts, 0))
    assert was_live < 0.97 < is_live
    assert (actual - expected).norm() < 0.1 * expected.norm()


def test_epoch_0_is_the_frozen_encoder_as_it_would_be_saved(example, monkeypatch):
    def first_epoch():
        texts, labels = (part[::3] for part in example)
        classifier = fastcbm.Classifier(arch="cbm", size="small", epochs=1)
        return classifier.fit(texts, labels, valid=example).model.training.epochs[0]

    expected = first_epoch()
    monkeypatch.setattr(FrozenFit, "revived", lambda _: {})
    assert first_epoch() == expected


def test_long_texts_are_sampled_a_stretch_at_a_time():
    texts = Batch(np.arange(100, dtype=np.int32).repeat(5000), np.arange(101) * 5000)
    assert set(revival._sample(texts)) == set(range(100))
