import os
import re
import shutil

import files
import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from sklearn.metrics import precision_recall_curve
from synthetic import keyword_texts, write

import fastcbm
from fastcbm.evaluation.metrics import evaluate
from fastcbm.evaluation.report import evaluate_to_report, evidence

HOSTILE = '</div><script>document.title="run"</script><img src=x onerror=alert(1)> $\\frac$ {{ 7 }}'


@pytest.fixture
def browser():
    chromium, driver = map(shutil.which, ("chromium", "chromedriver"))
    if not ((chromium and driver) or os.environ.get("CI")):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync window-size=1600,1000"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_the_page_in_a_browser(run, tiny, tmp_path, browser):
    names = [f"k{number}" for number in range(76)] + [HOSTILE]
    words = [f"k{number}" for number in range(77)] * 8
    fastcbm.Classifier(**tiny | {"epochs": 2}).fit(keyword_texts(words), names * 8).save(
        tmp_path / "model.fcbm"
    )
    texts = [*keyword_texts(words, seed=1), f"k5 {HOSTILE} \ud83d", "k1"]
    write(tmp_path / "test.jsonl", texts, [*names * 8, "k6", "<b>new</b>"])
    run("evaluate", "test.jsonl", "--report", "out.html", "--target-precision", 0.9)
    browser.get((tmp_path / "out.html").as_uri())

    def found(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    assert browser.title == "model.fcbm on test.jsonl"
    assert found("script, img, link, [src], .warning b") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert "<b>new</b> (1)" in found(".warning")[0].text
    mistakes = {element.text: element for element in found(".mistake .text")}
    assert mistakes[f"k5 {HOSTILE} ?"].find_element(By.TAG_NAME, "mark").text.startswith("k5")
    assert len(found("#matrix tbody tr")) == len(found("#labels tr")) - 1 == 78
    assert min(element.size["width"] for element in found("#matrix tbody tr:first-child td")) >= 14
    assert found("#matrix table")[0].size["width"] < 1560
    for section in "curves", "reliability", "dial", "losses", "scores":
        assert found(f"#{section} svg")[0].size["height"] > 200
    assert "exists" in run("evaluate", "test.jsonl", "--report", "out.html", status=2).stderr


def test_curves_mistakes_and_the_sample(model_path, example, monkeypatch):
    monkeypatch.setattr(evidence, "SAMPLE_TEXTS", 60)
    classifier = fastcbm.load(model_path)
    texts, labels = [" ".join(text.split()[:3]) for text in example[0]], np.array(example[1])
    seen = evidence.Evidence(classifier.model)
    evaluate(
        classifier.engine,
        [(texts[at : at + 50], example[1][at : at + 50]) for at in range(0, 270, 50)],
        seen,
    )
    chances = classifier.predict_proba(texts)
    theirs = np.array(precision_recall_curve(labels == classifier.classes_[2], chances[:, 2])[:2]).T
    ours = np.array(seen.precision_recall(2)).T
    assert len(ours) > 30
    assert all(np.isclose(theirs, point).all(axis=1).any() for point in ours)
    wrong = classifier.predict(texts) != labels
    surest = np.argsort(-chances.max(axis=1) * wrong, kind="stable")[
        : min(wrong.sum(), evidence.MISTAKES)
    ]
    assert seen.mistakes == [(texts[row], labels[row]) for row in surest]
    points = seen.dial(classifier.engine)
    sample = list(zip(*(example for *_, example in seen._sample), strict=True))
    assert points[0].score == fastcbm.load(model_path, network_share=0).score(*sample)
    assert points[-1].score == classifier.score(*sample)
    assert (seen.sampled, points[-1].sent) == (60, 1)
    assert points[0].sent < 0.2


@pytest.mark.parametrize(
    ("task", "labels", "shown"),
    [
        ("regression", [1, 9], "Largest errors"),
        ("multi-label", [["red"], ["green", "blue"]], "A record counts"),
    ],
)
def test_the_other_tasks(tmp_path, task, labels, shown):
    texts = keyword_texts(labels * 30)
    engine = fastcbm.Classifier(arch="ngram", task=task).fit(texts, labels * 30).engine
    swapped = [tuple(label) if isinstance(label, list) else label for label in labels[::-1]]
    evaluate_to_report(engine, [(texts[:2], swapped)], tmp_path / "out.html", "title")
    page = (tmp_path / "out.html").read_text()
    assert shown in page
    assert page.count('class="mistake"') == 2


@pytest.mark.parametrize(
    ("name", "place"), [("a.csv", "a.csv, line 5"), ("a.xlsx", "a.xlsx, row 4")]
)
def test_a_mistake_shows_where_it_is(command, tmp_path, name, place):
    labels = ["red", "green"] * 30
    classifier = fastcbm.Classifier(arch="ngram").fit(keyword_texts(labels), labels)
    classifier.save("model.fcbm")
    pairs = [("red\nred", "red"), ("red", None), ("green", "red")]
    files.save(name, [{"text": text, "label": label} for text, label in pairs])
    command(f"evaluate {name} --report file.html")
    batches = [tuple(zip(*part, strict=True)) for part in (pairs[:1], pairs[1:])]
    evaluate_to_report(classifier.engine, batches, tmp_path / "memory.html", "title")
    for page, shown in ("file.html", place), ("memory.html", "Row 3"):
        assert re.findall('"place">(.*?)<', (tmp_path / page).read_text()) == [shown]
