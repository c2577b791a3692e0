"""The English encoder, and what a default run makes of it."""

import numpy as np
import pytest

import fastcbm
from fastcbm.branches.network.encoder import SHIPPED_PATH, shipped_encoder
from fastcbm.branches.network.quantised import dequantised, quantised
from fastcbm.config import SIZES, NetworkConfig
from fastcbm.errors import InputError

TOPICS = {
    "food": ["The soup needs more salt.", "We baked bread on Sunday.", "I love ripe peaches."],
    "sport": ["Our team won the final.", "She scored a late goal.", "He runs a marathon a year."],
    "weather": ["It rained all night.", "A storm is coming.", "Tomorrow will be sunny."],
}
TEXTS = [text for texts in TOPICS.values() for text in texts]
LABELS = [label for label, texts in TOPICS.items() for _ in texts]
# These share no telling word with the training texts.
NEW = ["Pasta with cheese and tomatoes", "Tennis players at Wimbledon", "Heavy snow, strong winds"]


def fitted(texts=TEXTS, labels=LABELS, **settings):
    return fastcbm.Classifier(**{"size": "small", "epochs": 1} | settings).fit(texts, labels)


@pytest.fixture(scope="module")
def topics():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.hf_hub_download", None)  # Nothing may be downloaded.
        return fastcbm.Classifier().fit(TEXTS, LABELS)


def test_the_package_has_both_sizes_within_20_mb():
    assert SHIPPED_PATH.stat().st_size <= 20e6
    networks = shipped_encoder().networks
    assert {size: network.config for size, network in networks.items()} == SIZES


def test_three_labels_a_class_teach_words_that_they_lack(topics):
    assert topics.predict(NEW).tolist() == fitted().predict(NEW).tolist() == list(TOPICS)
    assert topics.model.training.encoder == "english"


def test_the_file_is_small_and_scores_as_the_model_in_memory(topics, tmp_path):
    topics.save(path := tmp_path / "model.fcbm")
    assert path.stat().st_size < 21e6
    assert np.array_equal(fastcbm.load(path).predict_proba(NEW), topics.predict_proba(NEW))


def test_a_text_scores_alike_alone_and_in_a_batch(topics):
    texts = [*NEW, "", "qzx vrr", *TEXTS]
    alone = np.concatenate([topics.predict_proba([text]) for text in texts])
    assert np.array_equal(alone, topics.predict_proba(texts))


def test_a_text_far_from_every_class_gets_a_low_score(example):
    model = fitted(*example)
    strange = ["asdf qwer", "чайник уже остыл", "The Romans built aqueducts across Gaul."]
    assert model.predict_proba(strange).max() < 0.5
    assert model.predict_proba(["I was charged twice for my subscription."]).max() > 0.7


def test_no_class_mean_is_one_texts_vector():
    assert len(fitted().model.branches["network"].weights["class_means"]) == 3
    lone = fitted([*TEXTS, "My password is hunter."], [*LABELS, "secret"])
    assert "class_means" not in lone.model.branches["network"].weights


def test_names_that_are_words_help():
    texts, labels = ["The first one.", "That one."], ["cooking", "football"]
    model = fitted(texts, labels, arch="cbm")
    assert (
        model.predict(["Fry the onions in butter.", "The striker missed a penalty."]).tolist()
        == labels
    )
    assert "names" in model.model.training.method


def test_names_that_mislead_are_dropped(example):
    texts, labels = example
    names = sorted(set(labels))
    shifted = [names[names.index(label) - 1] for label in labels]
    assert "names" not in fitted(texts[::4], shifted[::4]).model.training.method


def test_names_that_are_no_words_change_nothing():
    numbers = [list(TOPICS).index(label) for label in LABELS]
    plain = fitted(labels=numbers).predict_proba(NEW)
    assert np.array_equal(fitted(labels=[f"LABEL_{n}" for n in numbers]).predict_proba(NEW), plain)


def test_multi_label_and_regression_gain_too():
    tags = fitted(TEXTS, [[label] for label in LABELS])
    assert tags.predict_proba(NEW).argmax(axis=1).tolist() == [0, 1, 2]
    good = ["A wonderful film.", "I loved it.", "Great acting.", "Truly excellent.", "Very good."]
    bad = ["A dreadful film.", "I hated it.", "Poor acting.", "Truly awful.", "Very bad."]
    stars = fitted(good + bad, [1005.0] * 5 + [1001.0] * 5, task="regression")
    high, low = stars.predict(["Brilliant and delightful!", "Terrible and boring."])
    assert 999 < low < 1002 < 1004 < high < 1007


def test_init_goes_on_from_a_pretrained_model(tmp_path):
    fitted().save(path := tmp_path / "first.fcbm")
    more = ["The piano was out of tune.", "She sings in a choir.", "A loud guitar solo."]
    model = fastcbm.Classifier(init=path, epochs=3).fit(TEXTS + more, LABELS + ["music"] * 3)
    assert model.predict(NEW + more).tolist() == [*TOPICS, *["music"] * 3]


@pytest.mark.parametrize("arch", ["cnn", "mcnn", "bilstm-attention", "serial"])
def test_other_architectures_start_from_the_layers_that_they_share(arch):
    weights = fitted(arch=arch, learning_rate=1e-8).model.branches["network"].weights
    theirs = shipped_encoder().networks["small"].weights
    name = "conv_first_weight" if "cnn" in arch else "lstm_input_weight"
    expected = theirs[name][2:5] if arch == "cnn" else theirs[name]
    # A saved matrix has five bits of mantissa.
    np.testing.assert_allclose(weights[name], expected, rtol=2**-6, atol=1e-3)


def test_other_languages_take_only_the_table():
    texts = [
        "Die Suppe braucht Salz.",
        "Wir backen Brot.",
        "Es regnet heute.",
        "Morgen schneit es.",
    ]
    with pytest.warns(UserWarning, match="nothing is known of these texts"):
        model = fitted(texts, ["essen", "essen", "wetter", "wetter"])
    assert model.model.training.method is None


def test_an_encoder_that_does_not_fit_is_refused_before_reading():
    def unread():
        raise AssertionError
        yield

    odd = fastcbm.Classifier(encoder=SHIPPED_PATH, network=NetworkConfig(channels=32, hidden=32))
    with pytest.raises(InputError, match="another shape"):
        odd.fit(unread(), unread())
    with pytest.raises(InputError, match="its own embeddings"):
        fastcbm.Classifier(encoder=SHIPPED_PATH, embeddings="none").fit(unread(), unread())


def test_quantising_loses_under_half_a_step():
    weight = np.random.default_rng(0).normal(size=(5, 3, 40)).astype(np.float32)
    weight[0, 0] = 0
    back = dequantised(quantised({"a_weight": weight, "a_bias": weight}, ("weight",)))
    assert back["a_bias"] is weight
    assert (np.abs(back["a_weight"] - weight) <= np.abs(weight).max(-1, keepdims=True) / 253).all()
