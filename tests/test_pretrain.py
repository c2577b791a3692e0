"""Tests pretraining an encoder, with a tiny BERT of random weights as the teacher."""

import io
import json
import shutil
import signal
from pathlib import Path

import files
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from launcher import RANK_ENVIRONMENT, torchrun

from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.encoder import load_encoder
from fastcbm.config import SIZES, NetworkConfig, PretrainSettings, RunSettings
from fastcbm.errors import InputError, Interrupted
from fastcbm.progress import Progress
from fastcbm.teachers.sentence_encoder import SentenceEncoder
from fastcbm.training.pretraining import blocks, loop
from fastcbm.training.pretraining.blocks import Blocks, pieces_of
from fastcbm.training.pretraining.run import pretrain_to_file

WORDS = [f"w{n}" for n in range(40)]
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[unused0]", "##s", *WORDS]


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(2, 8))) for _ in range(count)]


TEXTS, NEW = sentences(400, 0), sentences(100, 1)


def save_bert(folder, kind="BertModel", width=32, tokens=TOKENS):
    torch.manual_seed(width)
    shape = {"hidden_size": width, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(tokens), num_hidden_layers=1, **shape)
    getattr(transformers, kind)(config).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return save_bert(tmp_path_factory.mktemp("pretrain") / "bert")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def pretrain(teacher, monkeypatch):
    """Pretrains narrow networks, on blocks so small that even these texts fill several."""
    for size, width in ("paper", 48), ("small", 16):
        narrow = NetworkConfig(channels=width, hidden=width, heads=3, head_width=16)
        monkeypatch.setitem(SIZES, size, narrow)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)

    def pretrain(name, texts=TEXTS, progress=None, resume=False, **given):
        usual = {"teachers": (str(teacher),), "encoder": "none", "epochs": 1, "batch_size": 32}
        chosen, running = PretrainSettings(**usual | given), RunSettings(threads=1)
        return pretrain_to_file(iter(texts), Path(name), chosen, running, progress, resume=resume)

    return pretrain


def student_vectors(path, size="paper"):
    encoder = load_encoder(Path(path))
    network = encoder.networks[size]
    weights = network.weights | {"embeddings": encoder.embeddings}
    branch = NetworkBranch(network.config, encoder.tokenizer, weights)
    return branch.scorer(RunSettings("fp32", 1, "cpu")).score(NEW).values


@torch.no_grad()
def teacher_vectors(folder, pooling="mean"):
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    states = (model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in NEW)
    pooled = torch.stack([x.mean(0) if pooling == "mean" else x[0] for x in states])
    return torch.nn.functional.normalize(pooled).numpy()


def likeness(ours, theirs):
    """Return the mean cosine, once the mean that all of a teacher's vectors share is taken off."""
    return float(
        torch.cosine_similarity(*map(torch.tensor, (ours, theirs - theirs.mean(0)))).mean()
    )


def test_the_student_s_vectors_approach_each_teacher_s(pretrain, teacher):
    teachers = str(teacher), str(save_bert(Path("second"), width=16))
    pretrain("untrained", teachers=teachers, learning_rate=1e-9)
    pretrain("trained", teachers=teachers, epochs=12, learning_rate=0.005)
    for source, columns in zip(teachers, (slice(32), slice(32, 48)), strict=True):
        wanted = teacher_vectors(source)
        assert likeness(student_vectors("untrained")[:, columns], wanted) < 0.2
        assert likeness(student_vectors("trained")[:, columns], wanted) > 0.8
    encoder = load_encoder(Path("trained"))
    assert encoder.networks["paper"].teachers == ["bert", "second"]
    assert {*WORDS, "##s"} <= set(encoder.tokenizer.tokens)
    assert "[unused0]" not in encoder.tokenizer.tokens


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_teacher_gives_what_transformers_gives(teacher, pooling):
    folder = shutil.copytree(teacher, Path("pooled"))
    (folder / "1_Pooling").mkdir()
    modes = {
        "pooling_mode_cls_token": pooling == "cls",
        "pooling_mode_mean_tokens": pooling != "cls",
    }
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(modes))
    found = SentenceEncoder(str(folder), torch.device("cpu")).outputs(NEW)["vectors"]
    np.testing.assert_allclose(found, teacher_vectors(folder, pooling), atol=2e-3)


class CtrlC(Progress):
    """Sends the signal from inside a given step."""

    def __init__(self, step):
        self.steps_left = step

    def stage(self, description, done=0, total=None):
        if description == "Pretraining":
            self.steps_left -= 1
            if not self.steps_left:
                signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("pool_bytes", [loop.POOL_BYTES, 40_000], ids=["one pool", "several"])
def test_a_stopped_run_resumes_to_the_same_bytes(pretrain, monkeypatch, pool_bytes):
    monkeypatch.setattr(loop, "POOL_BYTES", pool_bytes)
    pretrain("unbroken", epochs=2)
    for steps in 3, 15:
        with pytest.raises(Interrupted, match=r"stopped\.checkpoint/best\.fcbm"):
            pretrain("stopped", progress=CtrlC(steps), resume=True, epochs=2)
        assert np.isfinite(student_vectors("stopped.checkpoint/best.fcbm")).all()
        assert not Path("stopped").exists()
    with pytest.raises(InputError, match="`resume"):
        pretrain("stopped", epochs=2)
    for changed in {"epochs": 3}, {"epochs": 2, "texts": TEXTS[1:]}:
        with pytest.raises(InputError, match="other data or settings"):
            pretrain("stopped", resume=True, **changed)
    with pytest.warns(UserWarning, match="Resuming after step 18"):
        pretrain("stopped", resume=True, epochs=2)
    assert Path("stopped").read_bytes() == Path("unbroken").read_bytes()
    assert not Path("stopped.checkpoint").exists()
    with pytest.warns(UserWarning, match="already the finished"):
        assert pretrain("stopped", resume=True, epochs=2) is None


def test_the_teacher_is_not_asked_twice(pretrain, monkeypatch):
    asked, compute = [], SentenceEncoder.compute
    monkeypatch.setattr(
        SentenceEncoder, "compute", lambda self, texts: asked.extend(texts) or compute(self, texts)
    )
    words = filter(str.isalnum, pretrain("first", epochs=2).tokenizer.tokens)
    pieces = [piece for text in TEXTS for piece in pieces_of(text)]
    assert sorted(asked) == sorted([*pieces, *words])
    asked.clear()
    pretrain("again", seed=1, size="small")
    assert asked == []
    pretrain("more", [NEW[0], *TEXTS])
    assert NEW[0] in asked
    assert len(asked) < len(pieces) / 2


def test_two_processes_train_the_encoder_that_one_does(command, teacher, tmp_path, monkeypatch):
    # Each process asks the teacher about its share of the blocks, and reads the other's answers.
    corpus = files.save("texts.jsonl", [{"text": text} for text in TEXTS[:60]])
    line = f"pretrain {corpus} --teacher {teacher} --encoder none --size small --batch-size 21"
    result = torchrun(tmp_path, "-m", "fastcbm", *line.split(), "--epochs", "2", "-o", "two")
    assert result.stderr.count("Epoch  1") == result.stderr.count("Tokens learnt") == 1
    monkeypatch.setenv("FASTCBM_ISA", RANK_ENVIRONMENT["FASTCBM_ISA"])
    command(f"{line} --epochs 2 -o one")
    command(f"{line} --epochs 1 --learning-rate 1e-9 -o start")
    start, one, two = (student_vectors(name, "small") for name in ("start", "one", "two"))
    assert np.abs(two - one).max() < np.abs(one - start).max() / 20


def test_a_small_network_shares_a_larger_one_s_table(pretrain, teacher):
    pretrain("large", epochs=2)
    pretrain("both", encoder="large", size="small", epochs=12, learning_rate=0.005)
    large, both = load_encoder(Path("large")), load_encoder(Path("both"))
    assert list(both.networks) == ["paper", "small"]
    np.testing.assert_allclose(both.embeddings, large.embeddings, rtol=1e-6)
    np.testing.assert_allclose(student_vectors("both"), student_vectors("large"), atol=1e-5)
    assert likeness(student_vectors("both", "small"), teacher_vectors(teacher)) > 0.6

    # Going on with the larger one moves the table, which the small one could no longer read.
    more = pretrain("more", encoder="both")
    assert list(more.networks) == ["paper"]
    assert not np.allclose(more.embeddings, both.embeddings)
    assert more.networks["paper"].tokens == pytest.approx(
        1.5 * large.networks["paper"].tokens, 0.02
    )


def test_a_blank_encoder_has_the_teacher_s_tokens_and_what_two_texts_share(pretrain):
    other = save_bert(Path("other"), tokens=[token for token in TOKENS if token != "##s"])
    texts = [*TEXTS, "w1 жук", "w2 жук", "w1 w2 w3 w4 w5 ω"]
    tokens = pretrain("encoder", texts, teachers=(str(other),)).tokenizer.tokens
    assert {*WORDS, "ж", "##к"} <= set(tokens)
    assert "ω" not in tokens


FRAGMENTS = ["a", "Word", " ", "\n", ". ", "?", "é", "中文", "。", "ไทย", "😀", "\u00a0", "\u2028"]
RUNS = st.tuples(st.sampled_from(FRAGMENTS) | st.text(max_size=4), st.sampled_from([1, 2, 99, 800]))
LONG_TEXTS = st.lists(RUNS, max_size=8).map(lambda runs: "".join(a * n for a, n in runs))


@given(LONG_TEXTS)
def test_pieces_are_short_and_lose_nothing_but_spaces(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_LONGEST_CROP", blocks.PIECE_BYTES)  # No piece has so many words.
        whole = list(pieces_of(text))
    assert "".join(whole).replace(" ", "") == "".join(text.split())
    for piece in pieces_of(text):
        assert 0 < len(piece.encode()) <= blocks.PIECE_BYTES
        assert piece in whole or (len(piece.split()) <= 4 and any(piece in one for one in whole))


def test_pieces_end_with_a_sentence_or_else_a_word_and_some_give_a_crop():
    def long_pieces(text):
        return [piece for piece in pieces_of(text) if len(piece.split()) > 4]

    assert {piece[-5:] for piece in long_pieces("This one has six short words. " * 200)} == {
        "ords."
    }
    assert set(" ".join(long_pieces("unbroken " * 1000)).split()) == {"unbroken"}
    counts = [len(list(pieces_of(f"this is text number {n}"))) for n in range(800)]
    assert np.mean(counts) == pytest.approx(1 + 1 / 8, abs=0.04)
    (piece,) = pieces_of("half \ud83d emoji")
    assert piece.encode().startswith(b"half ")


@settings(max_examples=50)
@given(st.lists(st.lists(st.text(min_size=1, max_size=30), max_size=40), max_size=3))
def test_blocks_are_bounded_and_hold_every_piece_in_order(batches):
    spooled = Blocks(io.BytesIO())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", 40)
        for pieces in batches:
            spooled.add(pieces)
            assert not pieces or spooled[0]  # Reading must not disturb the next write.
    found = [spooled[index] for index in range(len(spooled))]
    pieces = [piece for batch in batches for piece in batch]
    assert [piece for block in found for piece in block] == pieces
    assert all(block and len("".join(block[:-1]).encode()) < 80 for block in found)
    assert (spooled.pieces, spooled.bytes) == (len(pieces), len("".join(pieces).encode()))


def with_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_max_pooling(folder):
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_max_tokens": true}')


@pytest.mark.parametrize(
    ("kind", "damage", "message"),
    [
        ("BertForSequenceClassification", str, "is a classifier. Name a sentence encoder"),
        ("BertForQuestionAnswering", str, "is a question answerer"),
        ("BertModel", lambda folder: with_config(folder, is_decoder=True), "is a text generator"),
        ("BertModel", lambda folder: with_config(folder, num_hidden_layers=2), "lacks weights"),
        ("BertModel", with_max_pooling, "pools its tokens by max"),
        ("BertModel", lambda folder: [*map(Path.unlink, folder.glob("token*"))], "no tokenizer"),
        ("BertModel", lambda folder: (folder / "model.safetensors").unlink(), "Cannot load"),
    ],
)
def test_an_unfit_teacher_is_refused_before_any_text_is_read(pretrain, kind, damage, message):
    damage(folder := save_bert(Path("unfit").resolve(), kind))
    with pytest.raises(InputError, match=message):
        pretrain("encoder", map(pytest.fail, ["A text was read."]), teachers=(str(folder),))
    assert not list(Path().glob("encoder*"))


def test_an_encoder_and_a_model_are_not_taken_for_each_other(
    pretrain, command, teacher, model_path
):
    pretrain("encoder.fcbm")
    corpus = files.save("a.jsonl", [{"text": "w1"}])
    said = command(f"classify {corpus} -m encoder.fcbm", 2).err
    assert "encoder.fcbm is a fastcbm encoder, and no model" in said
    assert "--encoder" in said
    said = command(f"pretrain {corpus} --teacher {teacher} --encoder {model_path} -o new", 2).err
    assert "is a fastcbm model, and no encoder" in said
    assert "--init" in said


@pytest.mark.parametrize("texts", [[], ["", " \n"]])
def test_input_without_text_is_refused(pretrain, command, teacher, texts):
    with pytest.raises(InputError, match="nothing to pretrain on"):
        pretrain("encoder.fcbm", texts)
    corpus = files.save("a.jsonl", [{"text": text} for text in texts])
    said = command(f"pretrain {corpus} --teacher {teacher} --encoder none", 2).err
    assert "nothing to pretrain on" in said
    assert not list(Path().glob("encoder*"))
