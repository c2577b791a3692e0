import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import fastcbm
from fastcbm.branches.network.encoder import load_encoder
from fastcbm.config import NetworkConfig
from fastcbm.errors import InputError
from fastcbm.runtime.model_file import FORMAT_VERSION
from fastcbm.tensor_file import read_tensors, write_tensors

FIXTURES = Path(__file__).with_name("fixtures")


def rewritten(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["fastcbm"]) | changes
    return safetensors.numpy.save(
        safetensors.numpy.load_file(path), {"fastcbm": json.dumps(header)}
    )


def test_saving_a_loaded_model_gives_the_same_bytes(model_path, tmp_path):
    fastcbm.load(model_path).save(tmp_path / "copy.gz")
    assert (tmp_path / "copy.gz").read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: b"", "cut short"),
        (lambda path: path.read_bytes()[:100], "cut short"),
        (lambda path: path.read_bytes()[:-1], "cut short"),
        (lambda path: b'{"text": "a corpus"}\n', "not a fastcbm model"),
        (lambda path: safetensors.numpy.save({}), "not a fastcbm model"),
        (lambda path: path.read_bytes()[:-1] + b"?", "checksum"),
        (lambda path: path.read_bytes().replace(b"billing", b"selling", 1), "checksum"),
        (lambda path: rewritten(path, changed_labels={"int8": 0}), "checksum"),
        (lambda path: rewritten(path, format_version=99), "newer format 99.*Upgrade"),
    ],
)
def test_a_damaged_file_is_refused(model_path, tmp_path, damage, message):
    (tmp_path / "bad.fcbm").write_bytes(damage(model_path))
    with pytest.raises(InputError, match=message):
        fastcbm.load(tmp_path / "bad.fcbm")


def test_a_sound_file_that_is_no_whole_model_is_refused(tmp_path):
    write_tensors(tmp_path / "part.fcbm", 1, {"kind": "model"}, {}, overwrite=False)
    with pytest.raises(InputError, match="lacks a part"):
        fastcbm.load(tmp_path / "part.fcbm")


def assert_refused(path, header, tensors):
    write_tensors(path, FORMAT_VERSION, header, tensors, overwrite=True)
    with pytest.raises(InputError, match=f"{path.name} (is a malformed|lacks a part)"):
        fastcbm.load(path)


def test_any_malformed_tensor_is_refused(model_path, tmp_path):
    header, tensors = read_tensors(model_path, FORMAT_VERSION, "model", "")
    path = tmp_path / "flawed.fcbm"
    assert_refused(path, header, tensors | {"extra": tensors["output_bias"]})
    for name, tensor in tensors.items():
        assert_refused(path, header, {other: tensors[other] for other in tensors.keys() - {name}})
        flawed = [tensor[: len(tensor) // 2], tensor[None], tensor.astype(np.float64)]
        values = {"f": [np.nan, np.inf, -np.inf], "i": [-1, 2**30]}.get(tensor.dtype.kind, [])
        values = [] if tensor.dtype == np.int8 else values  # Any byte is a weight.
        for value in [0x7FC0, 0xFF80] if name == "ngram_weights" else values:
            flawed.append(tensor.copy())
            flawed[-1].flat[-1] = value
        for wrong in flawed:
            assert_refused(path, header, tensors | {name: wrong})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("arch", arch) for arch in ("ngram", "cbm", "bert")],
        *[("labels", labels) for labels in (["a", "b"], ["a"] * 5, None)],
        ("task", "regression"),
        ("priors", [np.nan] * 5),
        ("offset", "1"),
        ("thresholds", [0.5]),
        ("sketch_bits", [0]),
        ("character_ngrams", "yes"),
        ("config", {"hidden": 48}),
        ("config", {"heads": 0}),
        ("token_rules", {"lowercase": "yes"}),
        ("blend", {"scales": {"ngram": 1}}),
        ("blend", {"noise": np.inf}),
        ("cascade", {"thresholds": []}),
    ],
)
def test_a_header_that_does_not_fit_is_refused(model_path, tmp_path, key, value):
    header, tensors = read_tensors(model_path, FORMAT_VERSION, "model", "")
    header[key] = header[key] | value if isinstance(value, dict) else value
    assert_refused(tmp_path / "flawed.fcbm", header, tensors)


@pytest.mark.parametrize(
    ("name", "value"), [("embeddings", "minilm"), ("size", "paper"), ("network", NetworkConfig())]
)
def test_init_overrules_no_setting(model_path, example, tmp_path, name, value):
    fastcbm.Classifier(arch="ngram").fit(*example).save(tmp_path / "ngram.fcbm")
    for init in model_path, tmp_path / "ngram.fcbm":
        with pytest.raises(InputError, match=f"`init`.*`{name}`"):
            fastcbm.Classifier(init=init, **{name: value}).fit(*example)


def test_a_file_is_replaced_only_on_request_and_only_whole(model_path, tmp_path, monkeypatch):
    classifier, path = fastcbm.load(model_path), tmp_path / "model.fcbm"
    path.write_bytes(b"earlier")
    with pytest.raises(InputError, match="overwrite"):
        classifier.save(path)

    def full_disk(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            classifier.save(path, overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]
    classifier.save(path, overwrite=True)
    assert path.read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-4), ("int8", 3e-4)]
)
def test_a_stored_model_of_format_1_gives_the_same_answers(isa, precision, tolerance):
    path = FIXTURES / "format-1.fcbm"
    texts = [
        "Where is my parcel?",
        "I was charged twice, and the invoice shows the wrong amount for this month.",
        "",
    ]
    classifier = fastcbm.load(path, precision=precision)
    assert classifier.predict(texts).tolist() == ["delivery", "billing", "bug"]
    scores = classifier.predict_proba(texts).max(1)
    assert scores == pytest.approx([0.995541, 0.991650, 0.206667], abs=tolerance)
    quick = fastcbm.load(path, network_share=0).predict_proba(texts).max(1)
    assert quick == pytest.approx([0.995245, 0.994586, 0.206667], abs=1e-5)


def test_a_stored_model_of_format_1_is_whole_after_saving_and_training_on(tmp_path, example):
    old = fastcbm.load(FIXTURES / "format-1.fcbm")
    old.save(tmp_path / "new.fcbm")
    new = fastcbm.load(tmp_path / "new.fcbm")
    assert new.explain(example[0]) == old.explain(example[0])
    assert (new.model.head, new.model.training) == ("softmax", old.model.training)
    more = fastcbm.Classifier(init=FIXTURES / "format-1.fcbm", epochs=1).fit(*example)
    assert more.score(*example) >= old.score(*example)


def test_a_stored_model_of_format_2_gives_the_same_answers(isa):
    classifier = fastcbm.load(FIXTURES / "format-2.fcbm", precision="fp32")
    texts = ["Where is my parcel 123?", "I was charged twice for this month."]
    assert classifier.predict(texts).tolist() == ["delivery", "billing"]
    assert classifier.predict_proba(texts).max(1) == pytest.approx([0.972908, 0.990650], abs=1e-5)


def test_a_stored_model_of_format_3_gives_the_same_answers(isa):
    classifier = fastcbm.load(FIXTURES / "format-3.fcbm", precision="fp32")
    texts = ["Where is my <b>\uff50arcel</b>?", "I was charged twice for this month.", "qzx vrr"]
    assert classifier.predict(texts).tolist() == ["delivery", "billing", "bug"]
    scores = classifier.predict_proba(texts).max(1)
    assert scores == pytest.approx([0.995577, 0.995649, 0.687655], abs=1e-5)


def test_a_stored_encoder_of_format_1_still_starts_a_model(example):
    path = FIXTURES / "encoder-1.fcbm"
    network = load_encoder(path).networks["small"].config
    assert fastcbm.Classifier(encoder=path, network=network, epochs=1).fit(*example).model.is_dense


@pytest.mark.parametrize("flaw", ["missing", "short", "nan"])
def test_a_malformed_encoder_is_refused(tmp_path, flaw):
    header, tensors = read_tensors(FIXTURES / "encoder-1.fcbm", 1, "encoder", "")
    bias = tensors.pop("small.fuse_bias")
    if flaw != "missing":
        tensors["small.fuse_bias"] = bias[:-1] if flaw == "short" else bias * np.nan
    write_tensors(tmp_path / "flawed.fcbm", 1, header, tensors, False)
    with pytest.raises(InputError, match=r"flawed\.fcbm.*fuse_bias"):
        load_encoder(tmp_path / "flawed.fcbm")
