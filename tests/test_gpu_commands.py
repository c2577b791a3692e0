"""Runs the commands on a GPU, as users do. Every test here needs one."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from launcher import torchrun

import fastcbm
from fastcbm.example import EXAMPLE_PATH

pytestmark = pytest.mark.gpu

AS_A_T4 = """
import torch, fastcbm.cli
torch.cuda.get_device_capability = lambda *_: (7, 5)
fastcbm.cli.main()
"""
# NCCL refuses two ranks on one card, so there they add their gradients through gloo.
ON_ANY_NUMBER_OF_CARDS = """
import os, torch, fastcbm.cli
from fastcbm.nn import ranks
if torch.cuda.device_count() == 1:
    os.environ["LOCAL_RANK"], ranks.BACKENDS["cuda"] = "0", "gloo"
fastcbm.cli.main()
"""
ALONE_ON_NCCL = """
import torch
from fastcbm.nn import ranks
torch.distributed.init_process_group(ranks.BACKENDS["cuda"])
two = ranks.Ranks(count=2)
assert two.any(True) and two.sum_(torch.ones(3, device="cuda")).sum() == 3
torch.distributed.destroy_process_group()
"""
FROM_SCRATCH = "train", EXAMPLE_PATH, "--embeddings", "none", "--epochs", "8", "--arch", "cbm"


@pytest.fixture
def teachers(example, tmp_path):
    """Save a tiny BERT as a sentence encoder, and as a classifier that knows the example."""
    import transformers

    texts, labels = example
    words = sorted({word for text in texts for word in text.lower().split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.BertTokenizer(vocab={token: at for at, token in enumerate(tokens)})
    names, classes = np.unique(labels, return_inverse=True)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        num_hidden_layers=1,
        id2label=dict(enumerate(names.tolist())),
        **shape,
    )
    model = transformers.BertForSequenceClassification(config).cuda()
    inputs = tokenizer(texts, padding=True, return_tensors="pt").to("cuda")
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(80):
        model(**inputs, labels=torch.tensor(classes).cuda()).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    for name, part in ("classifier", model), ("encoder", model.bert):
        part.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    lines = (json.dumps({"text": text}) + "\n" for text in texts)
    (tmp_path / "texts.jsonl").write_text("".join(lines))


def accuracy(path, example):
    return np.mean(fastcbm.load(path, device="cpu").predict(example[0]) == example[1])


def answers(result):
    rows = map(json.loads, result.stdout.splitlines())
    return zip(*((row["predicted_label"], row["predicted_score"]) for row in rows), strict=True)


def test_train_from_the_encoder_and_classify(run, example, tmp_path):
    assert "PyTorch" not in run("train", EXAMPLE_PATH, "--device", "cuda").stderr
    assert accuracy(tmp_path / "model.fcbm", example) > 0.9
    classify = "classify", EXAMPLE_PATH, "-m", "model.fcbm"
    on_gpu = run(*classify)
    assert "on the GPU" in on_gpu.stderr
    _, expected = answers(run(*classify, "--device", "cpu", "--precision", "fp32"))
    np.testing.assert_allclose([*answers(on_gpu)][1], expected, atol=0.03)
    labels, _ = answers(run(*classify, "--fast", "--device", "cuda"))
    assert np.mean(np.array(labels) == example[1]) > 0.9


def test_the_frozen_fit(example):
    pairs = zip(*example, strict=True)
    labels, texts = zip(*{label: text for text, label in pairs}.items(), strict=True)
    classifier = fastcbm.Classifier(device="cuda").fit(texts, labels)
    assert not classifier.model.training.epochs
    assert classifier.predict(texts).tolist() == list(labels)


def test_two_runs_give_the_same_file(run, tmp_path):
    for name in ("first", "second"):
        run(*FROM_SCRATCH, "--device", "cuda", "-o", name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize(
    "settings",
    [{"arch": "cnn-svm"}, {"recipe": "paper", "arch": "mcnn"}, {"task": "multi-label"}],
    ids=str,
)
def test_other_networks_and_losses(example, settings):
    texts, labels = example
    labels = [[label] for label in labels] if "task" in settings else labels
    classifier = fastcbm.Classifier(embeddings="none", epochs=4, device="cuda", **settings)
    epochs = classifier.fit(texts, labels).model.training.epochs
    assert epochs[-1].train_loss < epochs[0].train_loss


def test_a_teacher(run, teachers, example, tmp_path):
    run("train", "--teacher", "classifier", "--unlabelled", "texts.jsonl", "--device", "cuda")
    assert accuracy(tmp_path / "model.fcbm", example) > 0.85


def test_pretrain_and_train_from_that(run, teachers, example, tmp_path):
    arguments = "--teacher", "encoder", "--encoder", "none", "--epochs", 8, "--batch-size", 32
    said = run("pretrain", "texts.jsonl", *arguments, "--device", "cuda", "-o", "mine").stderr
    losses = [float(line.split()[-1]) for line in said.splitlines() if line.startswith("Epoch")]
    assert losses[-1] < 0.8 * losses[0]
    run("train", EXAMPLE_PATH, "--encoder", "mine", "--device", "cuda")
    assert accuracy(tmp_path / "model.fcbm", example) > 0.9


def test_a_card_without_bf16_runs_plain_pytorch_in_fp16(example, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", AS_A_T4, *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert result.stderr.count("fp16 stands in for bf16") == 1
        return result

    run(*FROM_SCRATCH)
    assert accuracy(tmp_path / "model.fcbm", example) > 0.8
    _, scores = answers(run("classify", EXAMPLE_PATH, "-m", "model.fcbm"))
    on_cpu = fastcbm.load(tmp_path / "model.fcbm", device="cpu", precision="fp32")
    np.testing.assert_allclose(scores, on_cpu.predict_proba(example[0]).max(1), atol=0.03)


def test_two_ranks_train_the_model_that_one_does(run, example, tmp_path):
    (tmp_path / "rank.py").write_text(ON_ANY_NUMBER_OF_CARDS)
    arguments = *FROM_SCRATCH, "--device", "cuda", "--epochs", "3"
    torchrun(tmp_path, "rank.py", *arguments, "-o", "two")
    run(*arguments, "-o", "one")
    one, two = (fastcbm.load(tmp_path / name).model.training.epochs for name in ("one", "two"))
    assert [x.train_loss for x in two] == pytest.approx([x.train_loss for x in one], rel=0.02)


def test_flags_and_gradients_go_through_one_group(tmp_path):
    (tmp_path / "rank.py").write_text(ALONE_ON_NCCL)
    torchrun(tmp_path, "--nproc-per-node=1", "rank.py")
