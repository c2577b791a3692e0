import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastcbm
from fastcbm.branches.network.layers import NativeLayers
from fastcbm.config import AnswerSettings, ReadSettings
from fastcbm.errors import InputError
from fastcbm.jobs import Job, classify_files
from fastcbm.records import streams
from fastcbm.records.reader import read_texts

CLEAN = '{"id": 1, "text": "Where is my parcel?"}\n{"id": 2, "text": "Café refund"}\n'.encode()


@pytest.fixture(scope="module")
def classify(model_path, tmp_path_factory):
    engine, folder = fastcbm.load(model_path).engine, tmp_path_factory.mktemp("classify")

    def classify(content, fields=("text",), **answers):
        (folder / "in.jsonl").write_bytes(content)
        job = Job(
            [folder / "in.jsonl"], folder / "out", ReadSettings(fields), AnswerSettings(**answers)
        )
        (folder / "out").unlink(missing_ok=True)
        classify_files(engine, job)
        return (folder / "out").read_bytes()

    return classify


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def test_records_come_out_in_order_with_the_model_s_answers(
    classify, model_path, example, monkeypatch
):
    monkeypatch.setattr(NativeLayers, "batch_bytes", 2000)
    texts, classifier = example[0], fastcbm.load(model_path)
    rows = records(classify("\n".join(json.dumps({"text": text}) for text in texts).encode()))
    assert [row["text"] for row in rows] == texts
    assert [row["predicted_label"] for row in rows] == classifier.predict(texts).tolist()
    expected = classifier.predict_proba(texts).max(1)
    assert [row["predicted_score"] for row in rows] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b"\n{", b"\n\xef\xbb\xbf{"),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b" \t\n\n  "),
        CLEAN.rstrip(),
        gzip.compress(CLEAN),
        gzip.compress(CLEAN[:20]) + gzip.compress(CLEAN[20:]),
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it(classify, content):
    assert classify(content) == classify(CLEAN)


@pytest.mark.parametrize(
    "line",
    [
        rb'{"text": "cut \ud83d", "other": "\udc00"}',
        b'{"text": "a", "id": ' + b"9" * 5000 + b"}",
        b'{"text": ' + b"9" * 5000 + b"}",
        b'{"z": 1.10, "a": 1e999, "text": "a", "z": -0}',
        '{"text": "line\u2028separator \x85", "nested": {"a": [1, {}]}}'.encode(),
        rb'{"text": "nul \u0000"}',
        b'{"text": 404}',
        b'{"text": ["two", "parts"]}',
    ],
    ids=range(8),
)
def test_valid_json_passes_through_byte_for_byte(classify, line):
    assert classify(line).startswith(line[:-1] + b', "predicted_label": "')


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(
    st.lists(st.fixed_dictionaries({"extra": JSON, "text": st.text(st.characters())}), max_size=4)
)
def test_any_record_comes_back(classify, rows):
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    assert [dict(list(row.items())[:-2]) for row in records(classify(content))] == records(content)


def test_texts_without_tokens_keep_their_rows(classify):
    lines = [
        '{"text": ""}',
        '{"text": " \\t"}',
        '{"text": null}',
        '{"text": NaN}',
        '{"id": 1}',
        "{ }",
        '{"text": "ok"}',
    ]
    rows = records(classify("\n".join(lines).encode()))
    assert [row["predicted_label"] is None for row in rows] == [True] * 6 + [False]
    assert [row["predicted_score"] is None for row in rows] == [True] * 6 + [False]


def test_text_fields_are_joined(classify):
    joined = records(classify(b'{"a": "late", "b": "parcel"}', fields=("a", "b")))[0]
    assert (
        joined["predicted_score"]
        == records(classify(b'{"text": "late parcel"}'))[0]["predicted_score"]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + b'\n{"text": "cut', r"in\.jsonl, line 4: not valid JSON"),
        (CLEAN + b'{"text": "a"}{"text": "b"}', "line 3: not valid JSON"),
        (CLEAN + b"[1]", "line 3: not a JSON object"),
        (CLEAN + b'{"text": "caf\xe9"}', "line 3: not UTF-8"),
        (CLEAN.decode().encode("utf-16"), "line 1: not UTF-8"),
        (CLEAN + b'{"text": {"a": 1}}', 'line 3: in "text", a text must be a string'),
        (CLEAN + b'{"a": ' + b"[" * 100_000, "line 3: nested deeper"),
        (b'{"id": 1, "body": "a"}', r'no field "text" \(it has: id, body\).*`text_fields`'),
        (gzip.compress(CLEAN)[:-4], "cut short"),
        (CLEAN + b'{"text": "a", "predicted_score": 1}', "line 3 already has.*`prefix`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_place(classify, content, message):
    with pytest.raises(InputError, match=message):
        classify(content)


def test_a_line_past_the_limit_is_refused(classify, monkeypatch):
    monkeypatch.setattr(streams, "MAX_RECORD_BYTES", 200_000)
    with pytest.raises(InputError, match="line 3: longer than the limit"):
        classify(CLEAN + b'{"text": "' + b"a" * 300_000 + b'"}')


def test_a_second_model_can_add_its_answers(classify):
    row = records(classify(classify(CLEAN), prefix="second_"))[0]
    assert list(row)[2:] == ["predicted_label", "predicted_score", "second_label", "second_score"]


def test_pipes_files_and_gzip_agree(run, classify, model_path, tmp_path):
    (tmp_path / "model.fcbm").symlink_to(model_path)
    (tmp_path / "a.jsonl").write_bytes(CLEAN)
    expected = classify(CLEAN)
    piped = run("classify", "-", stdin=gzip.compress(CLEAN))
    assert piped.stdout == expected
    assert "Classified 2 records" in piped.stderr
    run("classify", "a.jsonl", "a.jsonl", "-o", "out.jsonl.gz")
    assert gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()) == 2 * expected


def test_nothing_is_replaced_by_accident(run, model_path, tmp_path):
    (tmp_path / "model.fcbm").write_bytes(model_path.read_bytes())
    (tmp_path / "bad.jsonl").write_bytes(CLEAN + b"{")
    (tmp_path / "good.jsonl").write_bytes(CLEAN)
    (tmp_path / "out.jsonl").write_bytes(b"earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "--overwrite" in run("classify", "bad.jsonl", "-o", "out.jsonl", status=2).stderr
    assert (
        "line 3" in run("classify", "bad.jsonl", "-o", "out.jsonl", "--overwrite", status=2).stderr
    )
    for source in ("good.jsonl", "model.fcbm"):
        assert (
            "also an input"
            in run("classify", "good.jsonl", "-o", source, "--overwrite", status=2).stderr
        )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "status", "added"),
    [
        ("a >> a", 2, 0),
        ("- -o a --overwrite < a", 2, 0),
        ("b -o /dev/stdout --overwrite >> a", 0, 2),
    ],
)
def test_a_redirected_file_loses_nothing(model_path, tmp_path, arguments, status, added):
    for name in "ab":
        (tmp_path / name).write_bytes(CLEAN)
    command = f"'{sys.executable}' -m fastcbm classify -m '{model_path}' {arguments}"
    assert subprocess.run(command, shell=True, cwd=tmp_path).returncode == status
    assert (tmp_path / "a").read_bytes().startswith(CLEAN)
    assert len(records((tmp_path / "a").read_bytes())) == 2 + added


def test_a_closed_pipe_ends_quietly(model_path, tmp_path):
    (tmp_path / "in.jsonl").write_bytes(CLEAN * 20_000)
    command = (
        f"'{sys.executable}' -m fastcbm classify in.jsonl -m '{model_path}' | head -1; exit "
        "$PIPESTATUS"
    )
    result = subprocess.run(["bash", "-c", command], cwd=tmp_path, capture_output=True, check=True)
    assert len(records(result.stdout)) == 1
    assert result.stderr == b""


def test_classify_imports_nothing_heavy(run, model_path):
    result = run(
        "classify", "-", "-m", model_path, stdin=CLEAN, env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {
        "torch",
        "sklearn",
        "huggingface_hub",
        "rich",
        "pyarrow",
        "openpyxl",
        "ray",
    }


def test_a_number_is_read_as_it_was_written(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": 1.10}\n{"text": 1e3}\n')
    assert list(read_texts([tmp_path / "in.jsonl"], ReadSettings())) == ["1.10", "1e3"]


def test_a_table_of_label_and_text_is_not_taken_for_fasttext(label):
    Path("in.csv").write_text("label,text\nbug,The app crashes.\n")
    with pytest.raises(InputError, match='cannot hold "label"'):
        label("in.csv", "out.txt", min_score=0.0)
