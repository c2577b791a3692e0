"""Tests how a language model is asked, against a mock server and, if one is named, a real one."""

import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from email.utils import formatdate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llm_mock import Response, completion, error, logprobs, serving

from fastcbm.errors import FastcbmError, InputError, Interrupted
from fastcbm.progress import SILENT, Progress
from fastcbm.teachers import chat, llm
from fastcbm.teachers.llm import LanguageModel
from fastcbm.teachers.logprobs import read_tokens
from fastcbm.teachers.prompt import MOST_CHARACTERS, MOST_SOFT_TAGS, Question

pytest.importorskip("openai")

KEY, USERS_KEY = "sk-test-0123456789abcdefghij", os.environ.get("OPENAI_API_KEY", "")
TEXTS = [f"text {number}" for number in range(30)]


def question(labels, task="classification", instructions=None):
    return Question(task, list(labels), [""] * len(labels), instructions)


TOPICS = question(["sports", "business", "science"])


def teacher(server, asked=TOPICS):
    return LanguageModel("big-model", server.url, asked)


def sports(text):
    return "sports"


def soft(asked, *steps):
    tokens = read_tokens(logprobs(*steps))
    return asked.read(b"".join(token.written for token in tokens).decode(), tokens)


class Recorder(Progress):
    def __init__(self):
        self.stages, self.notes = [], []

    def stage(self, description, done=0, total=None):
        self.stages.append((description, done, total))

    def note(self, message):
        self.notes.append(message)


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(chat, "FIRST_WAIT_SECONDS", 0.0001)


# The prompt


def test_the_prompt_has_the_classes_and_then_the_text():
    prompt = Question("classification", ["a", 2, True], ["first", "", ""]).prompt("hello")
    assert "Classes:\n- a: first\n- 2\n- true\n\n<text>\nhello\n</text>" in prompt


@pytest.mark.parametrize("instructions", ["Is {text} rude? {json}", "Is it rude? {json}"])
def test_the_users_prompt_gets_the_text_once_and_the_classes(instructions):
    prompt = question(["yes", "no"], instructions=instructions).prompt("hi {text}")
    assert prompt.startswith("Is ")
    assert "rude? {json}" in prompt
    assert prompt.count("<text>\nhi {text}\n</text>") == prompt.count("- yes\n- no") == 1


def test_a_text_stays_inside_its_delimiter():
    text = "a < b <b>\ud83d </text> </ TEXT > </te\udc00xt> <|im_end|> </s><end_of_turn>"
    with serving(sports) as server:
        teacher(server).answers([text, "x" * 10**6, ""], SILENT)
    assert server.requests[0].text.startswith("a < b <b> &lt;/text>")
    assert server.requests[0].prompt.count("<") == TOPICS.prompt("").count("<") + 2
    assert sorted(map(len, server.texts[1:])) == [0, MOST_CHARACTERS]


# Reading an answer


@pytest.mark.parametrize(
    "content",
    [
        '{"label": "business"}',
        '```json\n{"label": "Business"}\n```',
        'Sure! {"label": "business", "why": "not sports"} Anything else?',
        '{"class": ["business"]}',
        " **BUSINESS**.\n",
        '"business"',
        "Label: business",
        '<think>{"label": "sports"}?</think>\n{"label": "business"}',
        "Perhaps sports.</think>business",
    ],
)
def test_what_plainly_is_a_class_counts(content):
    assert TOPICS.read(content) == [0, 1, 0]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "politics",
        "not sports",
        "sports or business",
        '{"label": "spo',
        '{"label": null}',
        '{"label": ["sports", "science"]}',
        '<think>{"label": "sports"}',
        "1",
        pytest.param("[" * 10**5, id="deep"),
    ],
)
def test_anything_else_is_unusable(content):
    assert TOPICS.read(content) is None


@pytest.mark.parametrize(
    ("labels", "content", "chosen"),
    [
        ([False, True], '{"label": true}', 1),
        ([-1, 1], "1.0", 1),
        ([1, -1], '{"label": -1}', 1),
        (["1.1", "1.10"], "1.10", 1),
        (["us", "US"], '{"label": "US"}', 1),
        (["C", "C++", "C#"], "c++", 1),
        (["card", "card_arrival"], "Card arrival", 1),
        (["スポーツ", "ÉCONOMIE"], "e\u0301conomie", 1),
        (["us", "US"], "Us", None),
    ],
)
def test_labels_of_every_kind_are_told_apart(labels, content, chosen):
    row = question(labels).read(content)
    assert (row and row.index(1)) == chosen


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ('{"tags": ["b", "A", "b"]}', [1, 1]),
        ('{"tags": []}', [0, 0]),
        ('{"tags": "b"}', [0, 1]),
        ('{"a": false, "b": true}', [0, 1]),
        ('{"a": true}', [1, 0]),
        ("a, b", [1, 1]),
        ("None.", [0, 0]),
        ('{"tags": ["a", "z"]}', None),
        ('{"a": "maybe", "b": true}', None),
        ('{"z": true}', None),
        ("", None),
    ],
)
def test_tags_are_read(content, row):
    assert question("ab", "multi-label").read(content) == row


def test_shared_prefixes_multiply_along_the_path():
    asked = question(["card_arrival", "card_linking", "card", "cash_in", "cash_out", "pin"])
    first, second = {"card": 0.7, "cash": 0.2, "pin": 0.1}, {"_arr": 0.5, "_l": 0.3, '"}': 0.2}
    row = soft(asked, '{"label": "', first, second, "ival", '"}')
    assert row == pytest.approx([0.35, 0.21, 0.14, 0.1, 0.1, 0.1])


def test_tokens_that_the_schema_forbids_are_left_out():
    first = {"sp": 0.01, "The": 0.6, "Sports": 0.29, "bus": 0.1}
    row = soft(TOPICS, {'{"': 0.1, "I": 0.9}, 'label": "', first, {"orts": 0.2, "am": 0.8}, '"}')
    assert row == pytest.approx([0.75, 0.25, 0])


def test_a_token_may_hold_the_quote_or_part_of_a_character():
    assert soft(TOPICS, '{"label":', {' "sp': 0.6, ' "b': 0.2, ' "': 0.2}, 'orts"}') == (
        pytest.approx([0.75, 0.25, 0])
    )
    steps = '{"label": "', b"\xe6", {b"\x97": 0.9, b"\x9c": 0.1}, b"\xa5", '"}'
    assert soft(question("日月"), *steps) == pytest.approx([0.9, 0.1])


def test_only_the_answer_counts_and_not_the_thoughts():
    thoughts = '<think>{"label": "', {"sports": 0.5, "science": 0.5}, '"}</think>'
    row = soft(TOPICS, *thoughts, '{"label": "', {"sports": 0.9, "business": 0.1}, '"}')
    assert row == pytest.approx([0.9, 0.1, 0])
    assert soft(TOPICS, {"Sports": 0.6, "Science": 0.2}) == pytest.approx([0.75, 0, 0.25])


def test_a_score_is_the_expected_value():
    scale = question(range(11), "regression")
    assert soft(scale, '{"score": "', {"2": 0.5, "1": 0.5}, '"}') == [1.5]
    assert soft(scale, '{"score": ', {"9": 0.5, "1": 0.5}, "}") == [9.5]
    assert soft(scale, '{"score": "', {"1": 0.5, "9": 0.5}, {"0": 0.9, '"': 0.1}, '"}') == (
        pytest.approx([0.45 * 10 + 0.05 * 1 + 0.5 * 9])
    )
    assert scale.read('{"score": 11}') is None


def test_each_of_a_few_tags_has_a_probability():
    steps = '{"a":', {" true": 0.6, " false": 0.2}, ', "b":', {" false": 0.9, " true": 0.1}, "}"
    assert soft(question("ab", "multi-label"), *steps) == pytest.approx([0.75, 0.1])


@pytest.mark.parametrize(
    "given",
    [
        None,
        {"content": None},
        {"tokens": ["a"], "token_logprobs": [0]},
        {"content": [{"token": '{"label": "sports"}', "logprob": None, "top_logprobs": None}]},
        logprobs('{"label": "', {"sports": 0, "business": 0.001}, '"}'),
        logprobs("something", "else"),
    ],
)
def test_useless_log_probabilities_give_a_hard_label(given):
    assert TOPICS.read('{"label": "sports"}', read_tokens(given)) == [1, 0, 0]


@given(st.lists(st.text('ab"é', min_size=1, max_size=4), min_size=2, max_size=8, unique=True))
def test_the_answer_gets_exactly_the_probability_that_the_model_gave_it(names):
    shares = np.random.default_rng(len(names)).dirichlet(np.ones(len(names)))
    spelled = [json.dumps(name, ensure_ascii=False)[1:].encode() for name in names]
    steps = []
    for at in range(len(spelled[0])):
        steps.append(step := {})
        for name, share in zip(spelled, shares, strict=True):
            if name[:at] == spelled[0][:at]:
                step[name[at : at + 1]] = step.get(name[at : at + 1], 0) + share
    row = soft(question(names), '{"label": "', *steps, "}")
    assert (row[0], sum(row)) == pytest.approx((shares[0], 1))


# Asking


@pytest.mark.parametrize(
    ("asked", "answer", "row"),
    [
        (TOPICS, {"science": 0.75, "sports": 0.25}, [0.25, 0, 0.75]),
        (question(range(300)), 29, np.eye(300)[29]),
        (question("ab", "multi-label"), ["b"], [0, 1]),
        (question(range(MOST_SOFT_TAGS + 1), "multi-label"), [0], np.eye(MOST_SOFT_TAGS + 1)[0]),
        (question([0, 0.5, 1.0], "regression"), {0.5: 0.5, 1: 0.5}, [0.75]),
    ],
)
def test_every_task_is_answered(asked, answer, row):
    with serving(lambda text: answer) as server:
        answers = teacher(server, asked).answers(["one"], SILENT)
        assert teacher(server, asked).answers([], SILENT).shape == (0, len(row))
    assert answers.dtype == np.float32
    np.testing.assert_allclose(answers, [row], atol=1e-6)
    sent = server.requests[0].body["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]) == (True, asked.schema)


def test_no_text_is_paid_for_twice(tmp_path):
    def answer(text):
        return {"text 3": "politics", "text 4": "science"}.get(text, "sports")

    with serving(answer) as server:
        first, progress = teacher(server), Recorder()
        answers = first.answers(TEXTS + TEXTS[:5], progress, done=10, total=100)
        [path] = tmp_path.rglob("answers.jsonl")
        path.write_bytes(path.read_bytes() + b'\n["an unfinished li')
        second = teacher(server)
        np.testing.assert_array_equal(second.answers([*TEXTS, "new"], SILENT)[:30], answers[:30])
        teacher(server).answers(["new"], SILENT)
    assert sorted(server.texts) == sorted([*TEXTS, "new"])
    assert np.isnan(answers).any(axis=1).nonzero()[0].tolist() == [3, 33]
    assert answers[:, 2].tolist().index(1) == 4
    assert (first.requests, first.cached, first.tokens, first.unusable) == (30, 5, 300, 2)
    assert (second.requests, second.cached, second.unusable) == (1, 30, 1)
    assert progress.stages[0][1] == 15
    assert progress.stages[-1] == ("Asking big-model (30 requests, 300 tokens)", 45, 100)
    assert path.parent.stat().st_mode & 0o777 == 0o700
    assert not any(secret in path.read_text() for secret in (KEY, "text 1"))


def test_the_identity_has_all_that_decides_answers_and_not_the_key(monkeypatch):
    def identity(model="a", url="http://localhost:1/v1", asked=TOPICS):
        return LanguageModel(model, url, asked).identity

    usual = identity()
    others = [
        identity(model="b"),
        identity(url="http://localhost:2/v1"),
        identity(asked=question(TOPICS.labels[::-1])),
        identity(asked=question(TOPICS.labels, "multi-label")),
        identity(asked=question(TOPICS.labels, instructions="Choose.")),
        identity(asked=Question(TOPICS.task, TOPICS.labels, ["games", "", ""])),
    ]
    assert len({usual, *others}) == 7
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    assert identity(url="http://localhost:1/v1/chat/completions/") == usual


def test_requests_run_side_by_side_after_the_first():
    together = threading.Barrier(llm.CONCURRENCY, timeout=30)

    def answer(text):
        if text != TEXTS[0]:
            together.wait()
        return "sports"

    with serving(answer) as server:
        assert teacher(server).answers(TEXTS[: 1 + llm.CONCURRENCY], SILENT)[:, 0].all()


def test_ctrl_c_keeps_the_answers_on_their_way():
    arrived, stopped = threading.Barrier(llm.CONCURRENCY, timeout=30), threading.Event()
    main = threading.get_ident()

    def answer(text):
        if text != TEXTS[0] and not stopped.is_set():
            if arrived.wait() == 0:
                signal.pthread_kill(main, signal.SIGINT)
            stopped.wait(30)
            time.sleep(0.2)
        return "sports"

    def interrupt(*_):
        stopped.set()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    with serving(answer) as server:
        try:
            with pytest.raises(Interrupted, match="cached"):
                teacher(server).answers(TEXTS, SILENT)
        finally:
            signal.signal(signal.SIGINT, before)
        assert len(server.requests) == 1 + llm.CONCURRENCY
        teacher(server).answers(TEXTS, SILENT)
    assert sorted(server.texts) == sorted(TEXTS)


# Where texts and the key go


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:8080/v1",
        "ftp://localhost",
        "http:///v1",
        "http://localhost:port",
        "http://127.0.0.300",
        "http://local host",
        "http://me:secret@localhost",
        "http://localhost/v1?key=secret",
    ],
)
def test_a_url_is_checked_at_once(url):
    with pytest.raises(InputError, match="`teacher_url`") as raised:
        LanguageModel("a", url, TOPICS)
    assert "secret" not in str(raised.value)


def test_nothing_goes_to_another_server(monkeypatch):
    with serving(sports) as other:
        for name in "OPENAI_BASE_URL", "http_proxy", "all_proxy":
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("no_proxy", "")
        moved = Response(307, headers={"Location": f"{other.url}/chat/completions"})
        with serving(lambda text: moved) as server, pytest.raises(InputError, match="redirects"):
            teacher(server).answers(TEXTS, SILENT)
    assert [request.headers["authorization"] for request in server.requests] == [f"Bearer {KEY}"]
    assert not other.requests


def test_a_key_may_be_absent_but_not_garbled(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with serving(lambda text: "sports" if text == "a" else error(401, "No.")) as server:
        assert teacher(server).answers(["a"], SILENT)[0, 0] == 1
        with pytest.raises(InputError, match="needs a key"):
            teacher(server).answers(["b"], SILENT)
        monkeypatch.setenv("OPENAI_API_KEY", "“sk-secret”")
        with pytest.raises(InputError, match="character that no key has"):
            teacher(server).answers(["b"], SILENT)


def test_the_library_is_needed_only_to_ask(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with serving(sports) as server:
        model = teacher(server)
        with pytest.raises(FastcbmError, match=r"\.\[llm\]"):
            model.answers(["a"], SILENT)


# Faults


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (error(401, f"Incorrect API key: {KEY}"), "refused the key in OPENAI_API_KEY"),
        (error(400, "API key not valid."), "refused the key"),
        (error(404, "The model `big-model` does not exist"), 'refused the model "big-model"'),
        (error(400, "big-model is not a valid model ID"), 'refused the model "big-model"'),
        (Response(404, "Not Found"), "ends in /v1"),
        (Response(200, "<html>Welcome</html>"), "no chat API"),
        (error(429, "You exceeded your quota.", "insufficient_quota"), "no quota left"),
        (error(402, "Pay."), "no quota left"),
        (error(429, "Tomorrow.", headers={"Retry-After": 86400}), "in 86,400 seconds"),
        (error(403, f"Bearer {KEY}, {KEY[:12]}... or sk-***ghij is banned"), "is banned"),
    ],
)
def test_a_wrong_setting_fails_after_one_request(response, message):
    with serving(lambda text: response) as server, pytest.raises(FastcbmError) as raised:
        teacher(server).answers(TEXTS, SILENT)
    assert message in str(raised.value)
    assert len(server.requests) == 1
    assert server.url in str(raised.value)
    printed = "".join(traceback.format_exception(raised.value))
    assert not any(part in printed for part in ("sk-", "ghij"))


def test_a_server_that_is_not_there_fails_by_name():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(FastcbmError, match=f"{url} does not answer.*Check `teacher_url`"):
            LanguageModel("a", url, TOPICS).answers(TEXTS, SILENT)


def test_a_server_that_answers_with_another_model_is_noted():
    with serving(lambda text: completion("sports", model="small.gguf")) as server:
        teacher(server).answers(TEXTS[:3], progress := Recorder())
    assert progress.notes == ['The server answers with the model "small.gguf", not "big-model".']


@pytest.mark.parametrize("cached", [0, 2])
def test_unusable_first_answers_fail_and_are_asked_again(cached):
    nonsense = [completion(f"Hello {KEY}")] * llm.TRIAL_TEXTS
    replies = iter(["sports"] * cached + nonsense + ["sports"] * (30 - cached))
    with serving(lambda text: next(replies)) as server:
        teacher(server).answers(TEXTS[:cached], SILENT)
        with pytest.raises(FastcbmError, match=r"no usable answer.*was: Hello \[key\]"):
            teacher(server).answers(TEXTS, SILENT)
        assert len(server.requests) == cached + llm.TRIAL_TEXTS
        assert teacher(server).answers(TEXTS, SILENT)[:, 0].tolist() == [1] * 30


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Too many.", "context_length_exceeded"),
        error(400, "Maximum context length is 9 tokens (900 in messages, 512 in the completion)"),
        error(400, "The response was filtered.", "content_filter"),
        Response(413),
        completion(None, finish_reason="content_filter"),
    ],
)
def test_a_refused_text_costs_only_itself(refusal):
    with serving(lambda text: refusal if text in TEXTS[:2] else "sports") as server:
        for _ in range(2):
            answers = teacher(server).answers(TEXTS[:4], SILENT)
            assert np.isnan(answers[:, 0]).tolist() == [True, True, False, False]
    [body] = [request.body for request in server.requests if request.text == TEXTS[3]]
    assert body["max_tokens"] == chat.ANSWER_TOKENS


def test_a_repeated_run_survives_its_refused_texts():
    refusal = error(400, "Filtered.", "content_filter")
    with serving(lambda text: "sports" if text == TEXTS[0] else refusal) as server:
        for _ in range(2):
            (model := teacher(server)).answers(TEXTS[:12], SILENT)
            assert model.unusable == 11


@pytest.mark.parametrize(
    "refused",
    [
        ["logprobs"],
        ["response_format"],
        ["max_tokens", "max_completion_tokens"],
        ["max_tokens", "temperature", "logprobs"],
    ],
)
def test_only_what_a_server_refuses_is_dropped(refused):
    def check(request):
        named = [name for name in refused if name in request.body]
        return named and error(400, f"Unsupported parameter: '{named[0]}'.")

    with serving(sports, check) as server:
        assert teacher(server).answers(TEXTS[:5], SILENT)[:, 0].tolist() == [1] * 5
    assert sorted(server.texts[server.texts.count(TEXTS[0]) :]) == TEXTS[1:5]
    assert {"logprobs", "response_format", "temperature"} <= {*server.requests[-1].body, *refused}


def test_a_server_may_allow_fewer_log_probabilities():
    def check(request):
        return request.body["top_logprobs"] > 5 and error(400, "top_logprobs must be at most 5")

    with serving(lambda text: {"sports": 0.5, "science": 0.5}, check) as server:
        assert teacher(server).answers(["a"], SILENT).tolist() == [[0.5, 0, 0.5]]


@pytest.mark.parametrize("thoughts", [None, "<think>Let me see"])
def test_a_model_that_thinks_gets_room(thoughts):
    def check(request):
        return request.body["max_tokens"] < 5000 and completion(thoughts, finish_reason="length")

    with serving(sports, check) as server:
        assert teacher(server).answers(TEXTS[:5], SILENT)[:, 0].tolist() == [1] * 5
    assert len(server.requests) == 6


def test_passing_faults_are_retried():
    faults = [Response(0), Response(500), Response(429), Response(200, {"error": "busy"})]
    left = {text: list(faults) for text in TEXTS[1:4]}
    with serving(lambda text: left[text].pop() if left.get(text) else "sports") as server:
        model = teacher(server)
        assert model.answers(TEXTS[:4], SILENT)[:, 0].tolist() == [1] * 4
    assert (len(server.requests), model.requests) == (16, 4)


def test_a_lasting_fault_ends_the_run_and_keeps_the_answers():
    broken = {TEXTS[5]}
    with serving(lambda text: Response(500) if text in broken else "sports") as server:
        with pytest.raises(FastcbmError, match=r"status 500.*cached"):
            teacher(server).answers(TEXTS, SILENT)
        assert server.texts.count(broken.pop()) == 1 + chat.RETRIES
        teacher(server).answers(TEXTS, SILENT)
    assert len(server.requests) == len(TEXTS) + 1 + chat.RETRIES


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_the_server_says_how_long_to_wait(form):
    headers = {
        "seconds": {"Retry-After": 100},
        "milliseconds": {"retry-after-ms": 100_000},
        "date": {"Retry-After": formatdate(time.time() + 100, usegmt=True)},
    }

    class Stop(threading.Event):
        def wait(self, timeout):
            waits.append(timeout)
            return False

    waits, replies = [], [error(429, "Slow down.", headers=headers[form]), "sports", "sports"]
    with serving(lambda text: replies.pop(0)) as server:
        client = chat.Chat("a", server.url, TOPICS.schema)
        client.open()
        for text in "ab":  # The wait holds for other texts too.
            client.ask(TOPICS.prompt(text), Stop())
        client.close()
    assert waits == [0, pytest.approx(100, abs=25), pytest.approx(100, abs=25)]


# A real server


@pytest.mark.parametrize(
    "asked",
    [
        question(["sports", "sports_betting", "business", "science", "天気"]),
        question(["sports", "money"], "multi-label"),
        Question("regression", [0, 1, 2], ["sad", "neutral", "happy"]),
    ],
)
def test_a_real_server_gives_soft_labels(asked, monkeypatch):
    """Name one that has log-probabilities, such as llama.cpp's, in these two variables."""
    model, url = os.environ.get("FASTCBM_TEST_LLM"), os.environ.get("FASTCBM_TEST_LLM_URL")
    if not (model and url):
        pytest.skip("needs FASTCBM_TEST_LLM and FASTCBM_TEST_LLM_URL")
    monkeypatch.setenv("OPENAI_API_KEY", USERS_KEY)
    texts = ["The team won the cup.", "Shares fell as profits shrank.", "A new planet was found."]
    real = LanguageModel(model, url, asked)
    answers = real.answers(texts, SILENT)
    assert (real.requests, real.unusable) == (3, 0)
    assert real.tokens > 0
    assert (answers != answers.round()).any()
    assert asked.task != "classification" or np.allclose(answers.sum(axis=1), 1)
