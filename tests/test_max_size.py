"""Tests `max_size`, and the rounding and compression that every model's file has."""

import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from synthetic import keyword_texts

import fastcbm
from fastcbm.branches.network.compact import Projection
from fastcbm.branches.network.quantised import rounded
from fastcbm.config import NetworkConfig, TrainSettings
from fastcbm.config.sizes import size_text
from fastcbm.errors import InputError
from fastcbm.tensor_file import read_tensors, write_tensors

LABELS = [f"k{number}" for number in range(12)] * 100


def noisy_texts(labels, seed=0):
    rng = np.random.default_rng(seed)
    rare = ["".join(rng.choice(list("bcdfghjkl"), 4)) for _ in labels * 8]
    return [
        " ".join([text, *rare[n :: len(labels)]])
        for n, text in enumerate(keyword_texts(labels, seed=seed))
    ]


def size_of(classifier, path):
    classifier.save(path, overwrite=True)
    return path.stat().st_size


@pytest.mark.parametrize(
    ("given", "size"),
    [("2MB", 2e6), ("2 mb", 2e6), ("1.5M", 1.5e6), (".5GB", 5e8), ("1KiB", 1024), (70_000, 7e4)],
)
def test_sizes_are_read_as_people_write_them(given, size):
    assert TrainSettings(max_size=given).max_bytes == size


@pytest.mark.parametrize("given", ["", "big", "-1MB", "0", "2,5MB", "1e9", True, 1.5])
def test_what_is_no_size_is_refused(given):
    with pytest.raises(InputError, match="`max_size` must be"):
        TrainSettings(max_size=given)


def test_sizes_are_written_to_three_digits():
    assert list(map(size_text, [2, 1234, 999_700, 11_452_950])) == [
        "2 bytes",
        "1.23 KB",
        "1 MB",
        "11.5 MB",
    ]


def test_ngrams_keep_the_features_that_matter(tmp_path):
    texts = noisy_texts(LABELS)
    whole = fastcbm.Classifier(arch="ngram").fit(texts, LABELS)
    small = fastcbm.Classifier(arch="ngram", max_size="20KB").fit(texts, LABELS)
    assert (
        17_000
        < size_of(small, tmp_path / "small")
        <= 20_000
        < size_of(whole, tmp_path / "whole") / 4
    )
    record = fastcbm.load(tmp_path / "small").model.training
    assert record.whole_score == whole.model.training.valid_score
    assert record.whole_bytes == pytest.approx((tmp_path / "whole").stat().st_size, abs=100)
    more = fastcbm.Classifier(init=tmp_path / "small")
    more.fit(keyword_texts(["k0", "new"] * 30), ["k0", "new"] * 30)
    assert small.score(noisy_texts(LABELS, 1), LABELS) > 0.98
    assert more.predict(keyword_texts(["k5", "new"], seed=1)).tolist() == ["k5", "new"]


def test_a_model_that_fits_stays_as_it_is(example):
    whole, limited = (
        fastcbm.Classifier(arch="ngram", max_size=x).fit(*example) for x in (None, "9MB")
    )
    assert np.array_equal(whole.predict_proba(example[0]), limited.predict_proba(example[0]))
    assert limited.model.training.whole_bytes is None


@pytest.mark.parametrize(("limit", "arch"), [(1_500_000, "cbm+ngram"), (100_000, "ngram")])
def test_the_network_shrinks_until_only_the_ngrams_fit(example, tmp_path, limit, arch):
    texts, labels = (column[::9] for column in example)
    classifier = fastcbm.Classifier(max_size=limit, epochs=1).fit(texts, labels)
    assert size_of(classifier, tmp_path / "model") <= limit
    loaded = fastcbm.load(tmp_path / "model")
    assert loaded.model.arch == arch
    assert loaded.score(*example) > (0.35 if arch == "ngram" else 0.6)


@pytest.mark.parametrize(("arch", "limit"), [(None, "2"), ("cbm", "100KB")])
def test_a_size_that_cannot_be_met_is_refused_before_training(command, arch, limit):
    said = command(f"train --max-size {limit}" + f" --arch {arch}" * bool(arch), status=2).err
    assert "Give a --max-size of over" in said
    assert "Epoch" not in said


def test_names_alone_keep_their_network():
    with pytest.raises(InputError, match=r"`max_size` of over [^,]*$"):
        fastcbm.Classifier(classes=["sports", "business"], max_size="100KB").fit()


def test_the_summary_says_what_the_size_cost(command):
    assert "without --max-size, in " in command("train --arch ngram --max-size 19KB").err


def test_a_table_of_low_rank_is_narrowed_without_loss():
    rng, config = np.random.default_rng(0), NetworkConfig(conv_windows=(2,), deep_branches=0)
    table = (rng.normal(size=(200, 8)) @ rng.normal(size=(8, 40))).astype(np.float32)
    weights = {
        name: rng.normal(size=(2, 30, 40)).astype("f")
        for name in ("conv_first_weight", "lstm_input_weight")
    }
    projection = Projection(table, config, weights)
    for name, narrow in projection.weights(config, weights, 8).items():
        np.testing.assert_allclose(
            narrow @ projection.table(table, 8).T, weights[name] @ table.T, atol=0.05
        )


@given(st.floats(2**-10, 2**10, width=16), st.integers(1, 9))
def test_rounding_is_to_the_nearest_short_mantissa(value, bits):
    found = rounded(np.array([value, -value], np.float16), bits).astype(float)
    assert np.abs(found - [value, -value]).max() <= value * 2.0 ** -(bits + 1)
    assert np.frexp(found[0])[0] * 2 ** (bits + 1) % 1 == 0


@given(
    arrays.arrays(
        st.sampled_from(["i1", "u2", "f4", "u8"]), st.tuples(st.just(5000), st.integers(0, 5))
    )
)
def test_a_compressed_tensor_reads_back_bit_for_bit(tmp_path_factory, tensor):
    path = tmp_path_factory.mktemp("tensors") / "file"
    write_tensors(path, 1, {"kind": "test"}, {"x": tensor}, False, compress=True)
    found = read_tensors(path, 1, "test", "")[1]["x"]
    assert (found.dtype, found.shape, found.tobytes()) == (
        tensor.dtype,
        tensor.shape,
        tensor.tobytes(),
    )


@pytest.mark.parametrize(
    "layout", [["int8", [9]], ["int8", [10**6]], ["int8", [10**15]], ["O", [1]], 3]
)
def test_a_compressed_tensor_must_be_as_its_header_says(tmp_path, layout):
    path = tmp_path / "file"
    write_tensors(path, 1, {"kind": "test"}, {"x": np.zeros(5000, np.int8)}, False, compress=True)
    with safetensors.safe_open(path, "numpy") as file:
        header, tensor = json.loads(file.metadata()["fastcbm"]), file.get_tensor("x")
    assert tensor.size < 100
    header["compressed"]["x"] = layout
    safetensors.numpy.save_file({"x": tensor}, path, {"fastcbm": json.dumps(header)})
    with pytest.raises(InputError, match="damaged"):
        read_tensors(path, 1, "test", "")
