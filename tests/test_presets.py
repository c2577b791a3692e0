"""Tests every architecture and head of the two papers, and the first one's recipe."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from kernel_cases import assert_close, every_precision, ragged
from sklearn.svm import LinearSVC
from synthetic import COLOURS, keyword_texts, write

import fastcbm
from fastcbm import architecture, presets
from fastcbm.branches.network import svm_head
from fastcbm.branches.network.layers import NativeLayers
from fastcbm.config import NetworkConfig
from fastcbm.errors import InputError
from fastcbm.nn.layers import FusedLayers, ReferenceLayers
from fastcbm.nn.network import Network
from fastcbm.text.batch import Batch

NETWORKS = [arch for arch in presets.NETWORKS if arch != "cbm+ngram"]
NARROW = NetworkConfig(channels=32, hidden=48, heads=2, head_width=16, window_tokens=20)
LABELS = COLOURS * 60


def random_case(arch):
    network = Network(presets.network_of(arch, NARROW), 20, 3)
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    offsets, rows = ragged([3, 0, 45, 1, 20, 2])
    return network, Batch(rows, offsets), torch.randn(60, 20)


@every_precision
@pytest.mark.parametrize("arch", NETWORKS)
def test_the_engine_holds_to_the_reference_in_any_company(arch, precision):
    network, texts, embeddings = random_case(arch)
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
    layers = NativeLayers(
        network.config, weights | {"embeddings": embeddings.numpy()}, precision, 2, 1 << 24
    )
    together = layers.logits(texts)
    assert_close(
        together,
        network.double()(texts, embeddings.double(), layers=ReferenceLayers),
        precision,
        slack=2,
    )
    alone = [layers.logits(texts.take(np.array([place]))) for place in range(len(texts))]
    assert np.concatenate(alone).tobytes() == together.tobytes()


@pytest.mark.parametrize("arch", NETWORKS)
def test_the_kernels_train_as_the_reference_does(arch):
    network, texts, embeddings = random_case(arch)

    def gradients(network, vectors, layers):
        logits = network(texts, vectors.requires_grad_(), layers=layers)
        return torch.autograd.grad(
            logits.square().sum(), [vectors, *filter(torch.numel, network.parameters())]
        )

    fused = gradients(network, embeddings.clone(), FusedLayers)
    exact = gradients(network.double(), embeddings.double(), ReferenceLayers)
    for actual, expected in zip(fused, exact, strict=True):
        assert_close(actual, expected, "fp32", slack=8)


def test_the_presets_have_the_papers_parts():
    def shapes(arch):
        network = Network(presets.NETWORKS[arch], 128, 2)
        return {
            name: tuple(weight.shape)
            for name, weight in network.named_parameters()
            if weight.numel()
        }

    assert shapes("cnn-svm") == {
        "conv_first_weight": (5, 256, 128),
        "conv_first_bias": (1, 256),
        "conv_query": (256,),
        "dense_weight": (128, 256),
        "dense_bias": (128,),
        "output_weight": (2, 128),
        "output_bias": (2,),
    }
    assert shapes("cnn")["conv_first_weight"] == (3, 256, 128)
    assert shapes("serial")["conv_first_weight"] == (3, 256, 256)
    assert shapes("mcnn")["output_weight"] == (2, 1024)
    assert shapes("mcnn-bilstm")["fuse_weight"] == (256, 1024)
    assert shapes("cbm").keys() - shapes("mcnn-bilstm-attention").keys() == {"attention_mixing"}
    assert not any(name.startswith("conv") for name in shapes("bilstm-attention"))
    text = Batch(np.zeros(1201, np.int32), np.array([0, 1201]))
    assert len(architecture.cut_windows(text, presets.NETWORKS["cnn-svm"].window_tokens)[0]) == 3


@pytest.mark.parametrize("head", ["softmax", "svm"])
@pytest.mark.parametrize("arch", [*presets.NETWORKS, "ngram"])
def test_every_architecture_learns_with_either_head(tiny, tmp_path, arch, head):
    settings = tiny | {
        "arch": arch,
        "head": head,
        "recipe": "plain",
        "epochs": 12,
        "batch_size": 16,
    }
    fitted = fastcbm.Classifier(**settings).fit(keyword_texts(LABELS), LABELS)
    fitted.save(tmp_path / "m")
    loaded, texts = fastcbm.load(tmp_path / "m"), keyword_texts(LABELS, seed=1)
    assert (loaded.model.arch, loaded.model.head) == (arch, head)
    assert np.mean(loaded.predict(texts) == LABELS) > 0.9
    assert np.array_equal(loaded.predict_proba(texts), fitted.predict_proba(texts))
    assert loaded.predict_proba(texts).max(axis=1).mean() > 0.7


def test_cnn_svm_keeps_one_channel_of_its_own_vectors_fixed(example):
    short, long = (
        fastcbm.Classifier(arch="cnn-svm", epochs=epochs).fit(*example).model for epochs in (1, 4)
    )
    assert (long.training.embeddings, long.head) == ("cbow", "svm")
    (fixed, _), (still, trained) = (
        np.split(m.branches["network"].weights["embeddings"], 2, 1) for m in (short, long)
    )
    assert fixed.shape[1] == 64
    assert np.array_equal(fixed, still)
    assert np.abs(trained - still).max() > 0.01


def test_cbow_puts_words_of_one_context_together(tiny):
    rng = np.random.default_rng(0)
    frames = {"animal": "feed the {} in its pen", "fruit": "peel a {} for our pie"}
    labels = rng.choice(list(frames), 600).tolist()
    texts = [
        frames[label].format(f"{label}{rng.integers(4)}") + f" n{n}"
        for n, label in enumerate(labels)
    ]
    settings = tiny | {"arch": "cnn", "embeddings": "cbow", "epochs": 1, "learning_rate": 1e-9}
    network = fastcbm.Classifier(**settings).fit(texts, labels).model.branches["network"]
    a, b, c = (
        network.weights["embeddings"][network.tokenizer.tokens.index(word)].astype(float)
        for word in ("animal0", "animal1", "fruit0")
    )
    assert np.linalg.norm(a - b) < np.linalg.norm(a - c) / 2


def test_the_svm_on_a_working_set_is_the_svm_on_all_rows(monkeypatch):
    monkeypatch.setattr(svm_head, "_LEAST_NEGATIVES", 5)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(900, 8)).astype(np.float32) / 3
    signs = np.where(features[:, 0] + 0.1 * rng.normal(size=900) > 0.5, 1, -1)
    weights = rng.uniform(0.5, 2, 900)
    normal, offset = svm_head.fit_svm(features, signs * weights, rng.normal(size=900), 2.0)
    peer = LinearSVC(C=2.0, loss="hinge", tol=1e-6, max_iter=10**6).fit(features, signs, weights)
    np.testing.assert_allclose([*normal, offset], [*peer.coef_[0], *peer.intercept_], atol=0.02)


def test_the_saved_last_layer_is_the_svm_of_the_features(tiny):
    texts = list(dict.fromkeys(keyword_texts(LABELS)))
    classifier = fastcbm.Classifier(**tiny, arch="cnn", head="svm", precision="fp32")
    classifier.fit(texts, LABELS, valid=(keyword_texts(LABELS, 1), LABELS))
    network = classifier.engine.scorers["network"]
    tokens = classifier.model.branches["network"].tokenizer.encode(texts)
    features = network.features(tokens)
    features -= features.mean(axis=0)
    features /= np.sqrt((features**2).sum(axis=1).mean())
    peer = LinearSVC(C=3**0.5, loss="hinge", max_iter=10**6).fit(features, LABELS)
    np.testing.assert_allclose(network.logits(tokens), peer.decision_function(features), atol=0.1)


def test_an_svm_head_serves_several_labels_and_no_numbers(tiny):
    labels = [COLOURS[:1], COLOURS[1:], COLOURS[2:], []] * 60
    settings = tiny | {"arch": "cnn", "head": "svm", "epochs": 12, "class_weights": "balanced"}
    classifier = fastcbm.Classifier(**settings).fit(keyword_texts(labels), labels)
    given = classifier.predict(keyword_texts(labels, seed=1))
    assert np.mean([set(a) == set(b) for a, b in zip(given, labels, strict=True)]) > 0.9
    with pytest.raises(InputError, match="Leave out `head`"):
        fastcbm.Classifier(head="svm", task="regression").fit(["a", "b"], [1, 2])
    numbers = [1.0, 5.0] * 60
    regressor = fastcbm.Classifier(**tiny | {"epochs": 15}, arch="cnn-svm", task="regression")
    regressor.fit(keyword_texts(numbers), numbers)
    assert np.abs(regressor.predict(keyword_texts(numbers, 1)) - numbers).mean() < 1


def test_the_paper_s_recipe_is_sgd_on_300_wide_word_vectors(tiny, monkeypatch):
    monkeypatch.delattr("fastcbm.branches.network.optimiser.adamw")
    settings = {"arch": "mcnn", "network": tiny["network"], "recipe": "paper", "batch_size": 8}
    classifier = fastcbm.Classifier(**settings).fit(keyword_texts(LABELS), LABELS)
    assert np.mean(classifier.predict(keyword_texts(LABELS, 1)) == LABELS) > 0.9
    assert classifier.model.branches["network"].weights["embeddings"].shape[1] == 300
    assert not classifier.model.branches["network"].tokenizer.rules.wordpiece


def test_sizes_apply_to_any_preset_and_parts_do_not():
    assert presets.network_of("cnn", replace(NARROW, conv_windows=(3, 4, 5))).deep_branches == 0
    whole = replace(presets.NETWORKS["cnn-svm"], window_tokens=512)
    assert presets.network_of("cnn-svm", whole) == whole
    with pytest.raises(InputError, match="other parts than cbm"):
        presets.network_of("cbm", presets.NETWORKS["cnn"])


def test_init_keeps_its_architecture(run, tiny, tmp_path):
    write(tmp_path / "data.jsonl", keyword_texts(LABELS), LABELS)
    run("train", "data.jsonl", "--arch", "cnn-svm", "--epochs", 2, "--mask-digits", "-o", "old")
    run("train", "data.jsonl", "--init", "old", "--epochs", 1)
    facts = json.loads(run("info", "-m", "model.fcbm", "--json").stdout)
    assert (facts["arch"], facts["head"], facts["preprocessing"]) == (
        "cnn-svm",
        "svm",
        {"mask_digits": True},
    )
    imports = run("classify", "data.jsonl", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert not any(f" {name}\n" in imports for name in ("torch", "sklearn"))
    assert " numpy\n" in imports
    with pytest.raises(InputError, match="cannot become cbm"):
        fastcbm.Classifier(arch="cbm", init=tmp_path / "old").fit(["a", "b"], COLOURS[:2])
