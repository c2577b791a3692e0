"""Saves and reads small files, for the tests of each format."""

import csv
import io
from pathlib import Path

import pytest
from files import save

from fastcbm.config import ReadSettings
from fastcbm.data.collector import TargetCollector
from fastcbm.records.reader import read_labelled, read_texts

KINDS = ["jsonl", "json", "csv", "tsv", "parquet", "xlsx"]
PAIRS = [('Café, "late"; again', "007"), ("two\nlines", "NA"), ("plain", "Billing issue")]
ROWS = [{"id": str(n), "text": text, "label": label} for n, (text, label) in enumerate(PAIRS)]
CSV = 'id,text,label\n0,"Café, ""late""; again",007\n1,"two\nlines",NA\n2,plain,Billing issue\n'


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reading"))
        yield


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def pairs(name, rejects=None, **settings):
    handler = None if rejects is None else lambda records: rejects.extend(records.rejects)
    return list(read_labelled([Path(name)], ReadSettings(**settings), handler))


def texts(name, **settings):
    return list(read_texts([Path(name)], ReadSettings(**settings)))


def labels_of(name, values, **settings):
    save(name, [{"text": "t", "label": value} for value in values])
    return [label for _, label in pairs(name, **settings)]


def delimited(delimiter, lineterminator="\r\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows([ROWS[0], *map(dict.values, ROWS)])
    return text.getvalue().replace("\r\n", lineterminator)  # csv refuses one with a comma.


def classes_of(labels, task="auto"):
    collector = TargetCollector(task, [])
    for label in labels:
        collector.add(label, "t")
    collector.close()
    return collector.targets()
