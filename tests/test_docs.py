"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import runpy
import shlex
from pathlib import Path

import files
import pytest
import typer

import fastcbm
from fastcbm.cli.application import application
from fastcbm.export import export_onnx

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# These need a download of their own, or a cluster. They are parsed, and not run.
NOT_RUN = re.compile(r"hf:|^pretrain|--encoder encoder|--teacher|--ray|\$SLURM")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("README.md", "classifier"),
        ("docs/python.md", "search"),
        ("docs/modules.md", "attended"),
        ("docs/export.md", "scores"),
    ],
)
def test_the_python_examples_run(name, made, model_path, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "export" in name:
        export_onnx(fastcbm.load(model_path).model, Path("model.onnx"))
    names = {"texts": example[0][::30] * 2, "labels": example[1][::30] * 2}
    for block in blocks(ROOT / name, "python"):
        exec(block, names)
    assert made in names


@pytest.fixture(scope="module")
def science_model(tmp_path_factory, example, tiny):
    path = tmp_path_factory.mktemp("docs") / "model.fcbm"
    labels = [label.replace("bug", "science") for label in example[1]]
    fastcbm.Classifier(**tiny | {"epochs": 1}).fit(example[0], labels).save(path)
    return path


COMMANDS = [
    pytest.param(line, id=f"{page.name}: {line[:50]}")
    for page in PAGES
    for block in blocks(page, "sh")
    for line in re.findall(r"\bfastcbm (\w[^#>\n]*)", block)
]


@pytest.mark.parametrize("line", COMMANDS)
def test_the_commands_parse(line):
    name, *words = shlex.split(line)
    assert typer.main.get_command(application()).commands[name].make_context(name, words).params


@pytest.mark.parametrize("line", [case for case in COMMANDS if not NOT_RUN.search(*case.values)])
def test_the_commands_run(line, science_model, example, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    name, *words = shlex.split(line)
    command = typer.main.get_command(application()).commands[name]
    rows = [
        {"text": text, "subject": "", "body": text, "label": label, "topic": label}
        for text, label in zip(*example, strict=True)
    ]
    inputs = [word for before, word in zip(["", *words], words, strict=False) if before != "-o"]
    for word in inputs:
        if re.search(r"\.(jsonl|csv|xlsx)|/$", word):
            Path(word).parent.joinpath(word * word.endswith("/")).mkdir(exist_ok=True)
            files.save(
                word + "a.jsonl" * word.endswith("/"), rows[:: 1 if "--classes" in words else 3]
            )
    words = [files.save("piped.jsonl", rows) if word == "-" else word for word in words]
    if name == "train":
        words += ["--arch", "ngram"]
    if name != "train" or "--init" in words:
        Path("model.fcbm").symlink_to(science_model)
    before = set(tmp_path.iterdir())
    with command.make_context(name, words) as context:
        command.invoke(context)
    printed, said = capfd.readouterr()
    assert printed or "read = 0 written" in said or set(tmp_path.iterdir()) > before


@every_page
def test_links_lead_to_a_page_and_a_heading(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not heading or heading in [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
        ]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text(), re.MULTILINE)
    assert {ROOT / name for name in listed} == set(PAGES[1:])


def test_the_reference_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run: python docs/make_reference.py"


def test_the_example_in_classifier_s_docstring_runs():
    found = doctest.testmod(fastcbm.classifier)
    assert found.attempted
    assert not found.failed
