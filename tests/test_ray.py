"""Tests jobs on a real Ray of this machine, on loopback."""

import os
import signal
from pathlib import Path

import pytest
from files import load, save

import fastcbm
from fastcbm.config import AnswerSettings, RunSettings
from fastcbm.errors import FastcbmError, InputError
from fastcbm.jobs import BatchClassifier, Job, classify, cluster
from fastcbm.progress import SILENT


@pytest.fixture(scope="module")
def ray():
    with cluster.connected() as ray:
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        yield ray


@pytest.fixture
def corpus(label, example, monkeypatch):
    monkeypatch.setattr(cluster, "LEAST_PART_BYTES", 20_000)
    rows = [{"id": 2**70 + n, "text": text} for n, text in enumerate(example[0] * 6)]
    Path("in").mkdir()
    save("in/a.jsonl", [*rows[:900], ["bad"], *rows[900:]])
    save("in/b.csv.gz", rows[:50])
    return label("in", "whole.jsonl", rejects=Path("whole.bad"))


@pytest.fixture
def on_ray(ray, model_path):
    def on_ray(progress=SILENT, rejects=Path("bad.jsonl"), answers=AnswerSettings(), **how):  # noqa: B008
        job = Job([Path("in")], Path("out.jsonl"), answers=answers, rejects=rejects)
        return cluster.classify_on_ray(
            fastcbm.load(model_path).model, RunSettings(), job, progress, **how
        )

    return on_ray


def assert_as_one_run():
    parts = sorted(Path("out.jsonl").glob("part-*"))
    assert len(parts) > 4
    assert b"".join(map(Path.read_bytes, parts)) == Path("whole.jsonl").read_bytes()
    assert [row["record"] for row in load("bad.jsonl")] == ['["bad"]']


def dying(marker, times):
    """Make a worker die with its third part half written."""

    class Dying(cluster.Worker):
        def __call__(self, batch):
            def die_or_classify(engine, job, *rest, **options):
                deaths = len(list(marker.iterdir()))
                if "part-000002" in job.output.name and deaths < times:
                    (marker / str(deaths)).touch()
                    Path(f"{job.output}.partial").write_bytes(b'{"id": 11805')
                    os.kill(os.getpid(), signal.SIGKILL)
                return classify.classify_inputs(engine, job, *rest, **options)

            # The base class reaches the worker by value, with globals of its own.
            names = super().__call__.__func__.__globals__
            names.update(classify_inputs=die_or_classify, MOST_RETRIES=1)
            return super().__call__(batch)

    marker.mkdir()
    return Dying


def test_a_killed_worker_changes_nothing(on_ray, corpus, monkeypatch, tmp_path):
    monkeypatch.setattr(cluster, "Worker", dying(tmp_path / "deaths", 1))
    assert on_ray() == corpus
    assert len(list((tmp_path / "deaths").iterdir())) == 1
    assert_as_one_run()
    assert on_ray(resume=True) == corpus
    with pytest.raises(InputError, match="overwrite=True"):
        on_ray()
    with pytest.raises(InputError, match="the options changed"):
        on_ray(resume=True, answers=AnswerSettings(top_k=2))
    Path("out.jsonl/notes.txt").touch()
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        on_ray(overwrite=True)


def test_a_part_that_always_kills_its_worker_ends_the_job(on_ray, corpus, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "Worker", dying(tmp_path / "deaths", 99))

        with pytest.raises(FastcbmError, match=r"part-000002.*died.*resume=True"):
            on_ray()
    assert not Path("out.jsonl").exists()
    done = {
        path.name: path.stat().st_mtime_ns
        for path in Path("out.jsonl.partial").glob("part-*.jsonl")
    }
    assert done
    assert on_ray(resume=True) == corpus
    assert {name: Path("out.jsonl", name).stat().st_mtime_ns for name in done} == done
    assert_as_one_run()


def test_an_input_that_changes_stops_the_job(on_ray, corpus, monkeypatch):
    def cut_then_change(*arguments):
        parts = cut_into_parts(*arguments)
        os.truncate("in/a.jsonl", 30_000)
        return parts

    cut_into_parts = cluster.cut_into_parts
    monkeypatch.setattr(cluster, "cut_into_parts", cut_then_change)
    with pytest.raises(InputError, match=r"a\.jsonl changed during the run"):
        on_ray()
    with pytest.raises(InputError, match="the input changed"):
        on_ray(resume=True)


def test_a_bad_record_stops_the_job(on_ray, corpus):
    with pytest.raises(InputError, match=r"a\.jsonl, line \d+ from byte [\d,]+: not a JSON object"):
        on_ray(rejects=None)


def test_the_class_for_map_batches(ray, model_path, example):
    texts = example[0][:40]
    rows = ray.data.from_items([{"body": text} for text in texts]).map_batches(
        BatchClassifier,
        fn_constructor_args=(model_path, "body"),
        batch_size=16,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    expected = dict(zip(texts, fastcbm.load(model_path).predict(texts), strict=True))
    assert {row["body"]: row["predicted_label"] for row in rows.take_all()} == expected


def test_it_takes_arrow_and_pandas_and_filters(model_path):
    import pyarrow as pa

    table = pa.table({"text": ["my parcel is late", None, "You charged me twice"]})
    step = BatchClassifier(model_path, answers=AnswerSettings(keep=("billing",)))
    assert (
        step(table)["text"].to_pylist()
        == step(table.to_pandas())["text"].tolist()
        == ["You charged me twice"]
    )


def test_the_command_joins_the_cluster(ray, run, corpus, model_path):
    options = "-o", "out.parquet", "--rejects", "bad.jsonl", "--keep", "bug"
    address = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    report = run("classify", "in/b.csv.gz", "-m", model_path, "--ray", *options, env=address).stderr
    wanted = [row for row in load("whole.jsonl")[-50:] if row["predicted_label"] == "bug"]
    assert load("out.parquet/part-000000.parquet") == wanted
    assert f"50 read = {len(wanted)} written" in report


def test_parts_agree_on_a_threshold_and_their_counts_add_up(ray, corpus, model_path):
    engines = {name: fastcbm.load(model_path).engine for name in ("a", "b")}
    answers = AnswerSettings(keep="a:bug", keep_top="a:30%", min_score="b:0.2")
    jobs = [
        Job(
            [Path("in")],
            Path(f"{name}.jsonl"),
            answers=answers,
            rejects=Path(f"{name}.bad"),
            summary=Path(f"{name}.json"),
        )
        for name in ("local", "parts")
    ]
    expected = classify.classify_files(engines, jobs[0])
    models = {name: engine.model for name, engine in engines.items()}
    assert cluster.classify_on_ray(models, RunSettings(), jobs[1]) == expected
    parts = sorted(Path("parts.jsonl").glob("part-*"))
    assert b"".join(map(Path.read_bytes, parts)) == Path("local.jsonl").read_bytes()
    assert (len(parts) > 4, load("parts.json")) == (True, load("local.json"))
    assert 0.2 < expected.written / expected.read < 0.31
