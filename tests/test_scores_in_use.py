"""Tests `keep_top`, several models in one pass, the summary, and refreshing old predictions."""

import json
import random
from collections import Counter
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from files import load, save
from synthetic import COLOURS, keyword_texts

import fastcbm
from fastcbm.config import AnswerSettings, Shard
from fastcbm.errors import InputError
from fastcbm.jobs import BatchClassifier, classify, top
from fastcbm.jobs.tally import PERCENTILES, Spread
from fastcbm.progress import Progress

COUNT = 3000
LABELS = random.Random(0).choices(COLOURS, [1, 5, 14], k=COUNT)
TEXTS = keyword_texts(LABELS)
ROWS = [{"id": n, "text": text if n % 50 else ""} for n, text in enumerate(TEXTS)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    numbers = [COLOURS.index(label) + rng.normal() for label in LABELS]
    several = [
        (label, "one") if "w1" in text else (label,)
        for label, text in zip(LABELS, TEXTS, strict=True)
    ]
    for name, targets in ("colour", LABELS), ("quality", numbers), ("tags", several):
        task = "regression" if name == "quality" else "auto"
        model = fastcbm.Classifier(arch="ngram", task=task).fit(TEXTS[:300], targets[:300])
        model.save(folder / f"{name}.fcbm")
    return folder


@pytest.fixture(autouse=True)
def in_scratch(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in models.iterdir():
        Path(path.name).symlink_to(path)


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(top, "SAMPLED_ABOVE", 200)
    monkeypatch.setattr(top, "FEWEST_SAMPLED", 1)
    monkeypatch.setattr(top, "SAMPLE_BYTES", 70_000)
    monkeypatch.setattr("fastcbm.jobs.sampling.MOST_STRETCHES", 64)


def ids(name):
    return [int(row["id"]) for row in load(name)]


@pytest.mark.parametrize(
    ("model", "keep"),
    [("quality", ()), ("colour", ("red",)), ("colour", ("red", "green")), ("tags", ("one", "red"))],
)
def test_the_best_share_of_all_records_is_kept_and_its_threshold_cuts_the_same(label, model, keep):
    options = {"model": f"{model}.fcbm", "keep": keep}
    tally = label(save("in.jsonl", ROWS), "top.jsonl", keep_top="15%", **options)
    assert (tally.written, tally.read) == (450, COUNT)
    classifier, texts = fastcbm.load(options["model"]), [row["text"] for row in ROWS]
    if keep:
        scores = classifier.predict_proba(texts)[:, np.isin(classifier.classes_, keep)]
        scores = scores.sum(axis=1) if model == "colour" else scores.max(axis=1)
    else:
        scores = np.array(classifier.predict(texts))
    kept, has_text = np.isin(np.arange(COUNT), ids("top.jsonl")), np.array(texts) != ""
    assert has_text[kept].all()
    assert scores[kept].min() >= scores[has_text & ~kept].max() - 1e-6
    label("in.jsonl", "again.jsonl", threshold=tally.thresholds[""], **options)
    assert load("again.jsonl") == load("top.jsonl")


def test_equal_scores_are_parted_alike_in_every_shard(label):
    rows = [{"id": n, "text": f"red {chr(0x4E00 + n)}"} for n in range(1000)]  # All are unknown.
    options = {"model": "colour.fcbm", "keep": "red"}
    tally = label(save("in.jsonl", rows), "top.jsonl", keep_top=0.123, **options)
    assert (tally.written, "/" in tally.thresholds[""]) == (123, True)
    for index in 0, 1:
        shard = Shard(index, 2)
        label("in.jsonl", f"{index}.jsonl", threshold=tally.thresholds[""], shard=shard, **options)
    assert ids("0.jsonl") + ids("1.jsonl") == ids("top.jsonl")
    assert 40 < len(ids("0.jsonl")) < 80


@pytest.mark.parametrize(("rows", "share", "kept"), [(0, "9%", 0), (4, "1%", 1), (4, "100%", 3)])
def test_the_top_of_very_few(label, rows, share, kept):
    tally = label(save("in.jsonl", ROWS[:rows]), "top.jsonl", model="quality.fcbm", keep_top=share)
    assert (tally.read, tally.written) == (rows, kept)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize(
    ("kind", "files"), [("jsonl", 1), ("parquet", 2), ("jsonl.gz", 5), ("jsonl", 150), ("csv", 1)]
)
def test_shards_agree_on_a_sample_that_suits_a_sorted_corpus(label, kind, files):
    """The good records come first and are longer, so a head or a choice by bytes would be off."""
    rows = sorted(ROWS * 2, key=lambda row: "blue" in row["text"])
    rows = [row | {"more": "x" * 150 * ("blue" not in row["text"])} for row in rows]
    Path("in").mkdir()
    for index, places in enumerate(np.array_split(np.arange(len(rows)), files)):
        save(f"in/{index:03}.{kind}", [rows[place] for place in places])
    options, notes = {"model": "colour.fcbm", "keep": "green", "keep_top": "20%"}, Progress()
    notes.note = (said := []).append
    whole = label("in", "top.jsonl", notes, **options)
    assert "a sample of" in said[0]
    assert whole.written / whole.read == pytest.approx(0.2, abs=0.035)
    parts = [
        label("in", f"{i}.jsonl", shard=Shard(i, 3), threads=1 + i, **options) for i in range(3)
    ]
    assert [part.thresholds for part in parts] == [whole.thresholds] * 3
    assert reduce(add, parts) == whole
    assert [n for i in range(3) for n in ids(f"{i}.jsonl")] == ids("top.jsonl")


def test_a_resumed_run_keeps_its_threshold(label, monkeypatch):
    class Stopper(Progress):
        def advanced(self, records, share=None):
            raise KeyboardInterrupt

    options = {"model": "quality.fcbm", "keep_top": "10%", "batch_bytes": 9000}
    expected = label(save("in.csv", ROWS), "whole.csv", **options)
    with pytest.raises(KeyboardInterrupt):
        label("in.csv", "out.csv", Stopper(), **options)
    monkeypatch.delattr(classify, "find_thresholds")
    assert label("in.csv", "out.csv", resume=True, **options) == expected
    assert load("out.csv") == load("whole.csv")


def test_a_pipe_is_cut_as_a_file_is_and_the_printed_threshold_works(run, command):
    data = Path(save("in.jsonl.gz", [{"body": row["text"]} for row in ROWS] + [[]])).read_bytes()
    save("a.jsonl", [{"body": text, "label": len(text) / 7} for text in TEXTS[:99]])
    command("train a.jsonl --text-field body --arch ngram --task regression")
    piped = run("classify", "-", "--keep-top", "10%", "--rejects", "bad.jsonl", stdin=data)
    assert len(piped.stdout.splitlines()) == 300
    assert load("bad.jsonl")[0]["file"] == "standard input"
    flag = piped.stderr.split("again, give ")[1].split(" in place")[0]
    assert command(f"classify in.jsonl.gz {flag} --rejects b.jsonl").out == piped.stdout.decode()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-m quality.fcbm --keep-top 10", "--keep-top must be a share, such as 10% or 0.1"),
        ("-m quality.fcbm --keep-top 0%", "must be a share"),
        ("-m quality.fcbm --min-score nan", "--min-score must be a number"),
        ("-m quality.fcbm --min-score 1 --min-score 2", "takes one value"),
        ("-m quality.fcbm --keep-top 1% --min-score 2", "both set the cut"),
        ("-m quality.fcbm --min-score quality:2", "With one model, --min-score takes no name"),
        ("-m colour.fcbm --keep-top 10%", "Name the label with --keep (it has: blue"),
        ("-m colour.fcbm --keep red --threshold 50", "is a probability"),
        ("-m colour.fcbm -m tags.fcbm --keep red", "The models are colour, tags."),
        ("-m colour.fcbm -m tags.fcbm --keep colour:one", 'colour: The model has no label "one"'),
        ("-m colour.fcbm -m other/Colour.fcbm", "would both write"),
        ("-m colour.fcbm -m tags.fcbm -o tags.fcbm --overwrite", "is also an input"),
        ("-m colour.fcbm --summary in.jsonl --overwrite", "is also an input"),
        ("-m colour.fcbm --summary a.json -o a.json", "named for two outputs"),
        ("-m colour.fcbm --summary tags.fcbm -o a.json --resume", "tags.fcbm exists"),
    ],
)
def test_what_cannot_be_meant_is_refused(command, words, message):
    assert message in command(f"classify {save('in.jsonl', ROWS[:9])} {words}", 2).err
    assert not Path("a.json").exists()


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_several_models_give_what_each_gives_alone(command, kind):
    rows = [row | {"title": TEXTS[n - 1]} for n, row in enumerate(ROWS)]
    titles = save("titles.jsonl", [row | {"label": len(row["title"]) % 2} for row in rows[:99]])
    command(f"train {titles} --arch ngram --text-field title --text-field text -o odd.fcbm")
    source, alone = save(f"in.{kind}", rows), []
    filters = {"colour": "--keep {}blue", "quality": "--keep-top {}60%", "odd": "--min-score {}0.6"}
    for name, words in filters.items():
        more = f"{words.format('')} --prefix {name}_ {'--top-k 1' * (name != 'quality')}"
        command(f"classify {source} -m {name}.fcbm {more} -o {name}.{kind}")
        alone.append({row["id"]: row for row in load(f"{name}.{kind}")})
    words = " ".join(f"-m {name}.fcbm {one.format(name + ':')}" for name, one in filters.items())
    said = command(f"classify {source} {words} --top-k 1 -o all.{kind} --summary all.json").err
    shared = sorted(set.intersection(*map(set, alone)))
    assert 100 < len(shared) < min(map(len, alone))
    assert load(f"all.{kind}") == [alone[0][n] | alone[1][n] | alone[2][n] for n in shared]
    summary = load("all.json")["models"]
    assert f"--threshold quality:{summary['quality']['threshold']} in place" in said
    assert summary["colour"]["kept_labels"] == {"blue": len(shared), "green": 0, "red": 0}


def test_fast_is_for_the_models_that_have_a_cascade(command, model_path):
    words = f"classify {save('in.jsonl', ROWS[1:9])} --network-share 1 -m colour.fcbm"
    said = command(f"{words} -m {model_path}").err
    assert ("model: The network took 8" in said, "colour: The network" in said) == (True, False)
    assert "no effect" not in said
    printed = command(f"{words} -m tags.fcbm")
    assert "--network-share has no effect on an ngram model" in printed.err
    assert printed.out == command("classify in.jsonl -m colour.fcbm -m tags.fcbm").out


@pytest.mark.parametrize("model", ["colour", "quality", "tags"])
def test_the_summary_counts_what_was_written(command, model):
    words = f"classify {save('in.jsonl', ROWS)} -m {model}.fcbm -o out.jsonl --summary s.json"
    said, rows, summary = command(words).err, load("out.jsonl"), load("s.json")
    rows = [row for row in rows if row["predicted_score"] is not None]
    labels = Counter(one for row in rows for one in np.atleast_1d(row.get("predicted_label", [])))
    scores = np.hstack([row["predicted_score"] for row in rows])
    assert (summary["read"], summary["scored"], summary["without_text"]) == (COUNT, len(rows), 60)
    assert list(summary["labels"].items()) == labels.most_common()
    expected = [scores.min(), *np.percentile(scores, PERCENTILES), scores.max()]
    assert list(summary["scores"].values()) == pytest.approx(expected, abs=np.ptp(scores) / 200)
    assert all(f'"{name}" {count:,}' in said for name, count in labels.items())
    assert f"median {summary['scores']['p50']}" in said
    command(f"{words} --resume")
    Path("s.json").unlink()
    command(f"{words} --resume")
    assert load("s.json") == summary


@pytest.mark.parametrize(("centre", "width"), [(0, 1), (-3, 1e-9), (1e12, 50), (0, 1e30), (7, 0)])
def test_spreads_add_up_exactly_in_any_order(centre, width):
    rng = np.random.default_rng(0)
    scores = centre + width * np.sort(rng.normal(size=2000))
    parts = list(map(Spread.of, np.split(scores, [0, 1, 3, 100, 1500, 1999])))
    for _ in range(10):
        assert reduce(add, (parts[place] for place in rng.permutation(7))) == Spread.of(scores)
    assert Spread.of(scores).percentile(50) == pytest.approx(np.median(scores), abs=width / 20)


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "parquet", "xlsx"])
def test_refreshed_records_are_those_of_a_first_run(label, kind):
    source, options = save(f"in.{kind}", ROWS[:60]), {"all_scores": True, "top_k": 2}
    label(source, f"old.{kind}", model="colour.fcbm", **options)
    for model in "colour.fcbm", "quality.fcbm":
        label(source, f"first.{kind}", model=model)
        label(f"old.{kind}", f"new.{kind}", model=model)
        assert load(f"new.{kind}") == load(f"first.{kind}")
        assert list(load(f"new.{kind}")[0]) == list(load(f"first.{kind}")[0])


def test_refreshing_drops_the_score_columns_that_json_took_from_a_table(command):
    old = {"predicted_label": "a", "predicted_score_a": 1, "predicted_scorer": "me", "text": "red"}
    refreshed = command(f"classify {save('in.jsonl', [old])} -m colour.fcbm --overwrite").out
    assert old.keys() - json.loads(refreshed).keys() == {"predicted_score_a"}


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_refreshing_keeps_a_text_that_is_named_like_a_score(command, kind):
    source = save(f"in.{kind}", [{"predicted_score_why": "red", "predicted_label": "a"}])
    flags = "--overwrite --text-field Predicted_score_why -o out.jsonl"
    command(f"classify {source} -m colour.fcbm {flags}")
    assert load("out.jsonl")[0]["predicted_score_why"] == "red"


def test_refreshing_several_models_drops_their_old_fields_but_not_the_user_s_label(command):
    source = save("in.jsonl", [{"text": "red", "quality_label": "mine"}])
    models = "-m colour.fcbm -m quality.fcbm"
    command(f"classify {source} {models} --top-k 2 --all-scores -o old.jsonl")
    refreshed = command(f"classify old.jsonl {models} --overwrite").out
    assert json.loads(refreshed) == json.loads(command(f"classify {source} {models}").out)
    assert json.loads(refreshed)["quality_label"] == "mine"


def test_refreshing_leaves_the_text_and_the_user_s_fields(command):
    save("in.jsonl", [{"q_score": 9, "text": "red", "q_label": "mine"}, {"q_score": float("nan")}])
    printed = command("classify in.jsonl -m quality.fcbm --prefix q_ --overwrite")
    first, second = map(json.loads, printed.out.splitlines())
    assert (list(first), second) == (["text", "q_label", "q_score"], {"q_score": None})
    assert first["q_score"] < 3
    assert "Replacing the old predictions in in.jsonl" in printed.err
    words = "classify in.jsonl -m colour.fcbm --prefix q_ --text-field q_label --overwrite"
    assert command(words, 2).err.rstrip().endswith("other names with --prefix.")


def test_overwrite_drops_no_field_where_there_is_nothing_to_refresh(command):
    save("in.jsonl", [{"text": "red", "predicted_label": "mine"}])
    printed = command("classify in.jsonl -m quality.fcbm --overwrite")
    assert list(json.loads(printed.out)) == ["text", "predicted_label", "predicted_score"]
    assert "Replacing" not in printed.err


def test_a_step_of_ray_data_takes_a_threshold_and_refreshes():
    table = pa.table({"predicted_label": ["a"], "predicted_score": [1], "text": ["red"]})
    step = BatchClassifier("quality.fcbm", answers=AnswerSettings(threshold=-9), overwrite=True)
    for batch in (
        table,
        table.to_pandas(),
        {name: table[name].to_numpy() for name in table.schema.names},
    ):
        found = step(batch)
        assert list(getattr(found, "column_names", found)) == ["text", "predicted_score"]
    with pytest.raises(InputError, match="cannot take `keep_top`"):
        BatchClassifier("quality.fcbm", answers=AnswerSettings(keep_top=0.1))
