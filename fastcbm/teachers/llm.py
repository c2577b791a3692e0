"""A language model as teacher. It is asked about each text once, and its answers are cached."""

import json
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from fastcbm.errors import FastcbmError, Interrupted
from fastcbm.progress import Progress
from fastcbm.records.files import atomic_path
from fastcbm.teachers.base import teacher_folder
from fastcbm.teachers.chat import Chat, base_url, shown
from fastcbm.teachers.prompt import Question, as_sent
from fastcbm.text.batch import Floats

CONCURRENCY = 8
TRIAL_TEXTS = 8
"""A server that gives no usable answer for so many texts is not asked about more."""
STOP_SECONDS = 5
"""This is how long a run that stops waits for the answers that are on their way."""

_VERSION = 1  # Raise it when the same reply comes to be read differently.


class LanguageModel:
    """A model behind an OpenAI-compatible server. Its key is read from OPENAI_API_KEY.

    Parameters
    ----------
    model : str
        The server's name for the model.
    url : str
        Where the server's API is, such as http://localhost:8080/v1.
    question : Question
        What the model is asked about each text.

    Attributes
    ----------
    source : str
        The model's name.
    identity : str
        A hash of all that decides its answers, which names its folder in the cache.
    cached : int
        How many texts have needed no request.
    unusable : int
        How many texts have had no usable answer, whether now or in the cache.
    """

    def __init__(self, model: str, url: str, question: Question) -> None:
        self.source, self.question = model, question
        self._chat = Chat(model, base_url(url), question.schema)
        facts = [_VERSION, model, self._chat.url, question.prompt(""), question.schema]
        self.identity = xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())
        self.cached = self.unusable = 0
        self._lock = threading.Lock()
        self._last_reply, self._works = "", False

    @property
    def requests(self) -> int:
        """This is how many requests the model has answered."""
        return self._chat.requests

    @property
    def tokens(self) -> int:
        """This is how many tokens those requests and their answers had, by the server's count."""
        return self._chat.tokens

    def answers(
        self, texts: Sequence[str], progress: Progress, done: int = 0, total: int | None = None
    ) -> Floats:
        """Return a row for each text: its labels' probabilities or its score, or NaN if unusable.

        Parameters
        ----------
        texts : Sequence[str]
            The texts. Those that are not in the cache are sent to the server.
        progress : Progress
            What is told of the requests and tokens.
        done : int
            How many texts came before these, in earlier rounds.
        total : int | None
            How many texts all the rounds have. By default, these are the last.
        """
        keys = [xxhash.xxh3_128_hexdigest(as_sent(text).encode()) for text in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._known}
        self.cached += len(texts) - len(new)
        end, waiting, at_end = done + len(texts), deque(new.items()), len(self._known) + len(new)

        def show() -> None:
            spent = f"{self.requests:,} requests, {self.tokens:,} tokens"
            if (pause := self._chat.pause) > 1:
                spent += f", waiting {pause:,.0f} s for the server"
            left = at_end - len(self._known)
            progress.stage(f"Asking {self.source} ({spent})", end - left, total or end)

        show()
        if waiting:
            self._chat.open()
            try:
                self._try_out(waiting, show, progress)
                self._ask_all(waiting, CONCURRENCY, show)
            except KeyboardInterrupt:
                raise Interrupted("The teacher's answers so far are cached.") from None
            finally:
                self._chat.close()
        rows = [self._known[key] for key in keys]
        self.unusable += rows.count(None)
        missing = [np.nan] * (width := self.question.width)
        return np.array([row or missing for row in rows], np.float32).reshape(-1, width)

    def _try_out(
        self, waiting: deque[tuple[str, str]], show: Callable[[], None], progress: Progress
    ) -> None:
        """Ask about one text at a time until the server works, so that a fault costs little."""
        is_first = not self.requests
        while waiting and not self._works:
            self._ask_all(deque([waiting.popleft()]), 1, show)
            usable = {key: row for key, row in self._known.items() if row}
            # A repeated run begins with the texts that were refused, so those do not count then.
            if not self._works and (self.requests if usable else len(self._known)) >= TRIAL_TEXTS:
                self._known = dict(usable)  # The rest are asked again once the server is right.
                with atomic_path(self._path, overwrite=True) as partial:
                    partial.write_bytes(b"".join(map(_line, usable.items())))
                raise FastcbmError(
                    f"{self.source} gave no usable answer for the first {TRIAL_TEXTS} texts. Check "
                    f"`teacher` and the prompt. The last answer was: {shown(self._last_reply)}"
                )
        # A server with one model answers to any name, and others add a version to the name.
        if is_first and self.source.lower() not in self._chat.served.lower():
            served = shown(self._chat.served)
            progress.note(f'The server answers with the model "{served}", not "{self.source}".')

    def _ask_all(
        self, waiting: deque[tuple[str, str]], threads: int, show: Callable[[], None]
    ) -> None:
        """Ask side by side. An executor will not do, since Python awaits its threads at exit."""
        stop, count = threading.Event(), len(waiting)
        outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def work() -> None:
            while not stop.is_set():
                try:
                    key, text = waiting.popleft()
                except IndexError:
                    return
                try:
                    self._ask(key, text, stop)
                    outcomes.put(None)
                except Exception as error:
                    outcomes.put(error)
                    stop.set()

        workers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, count))]
        try:
            for worker in workers:
                worker.start()
            while count:
                with suppress(queue.Empty):
                    if error := outcomes.get(timeout=1):
                        raise error
                    count -= 1
                show()
        finally:
            stop.set()
            deadline = time.monotonic() + STOP_SECONDS
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(max(0, deadline - time.monotonic()))

    def _ask(self, key: str, text: str, stop: threading.Event) -> None:
        if not (reply := self._chat.ask(self.question.prompt(text), stop)):
            return
        row = None if reply.refused else self.question.read(reply.content, reply.tokens)
        with self._lock:
            self._known[key], self._last_reply = row, reply.content
            self._works |= row is not None
            # A refusal costs nothing, and a server with a longer context may take the text later.
            if not reply.refused:
                with self._path.open("ab", buffering=0) as file:
                    file.write(_line((key, row)))

    @cached_property
    def _path(self) -> Path:
        return teacher_folder(self.identity) / "answers.jsonl"

    @cached_property
    def _known(self) -> dict[str, list[float] | None]:
        """This has the answer for each text's hash, or None where that was not usable."""
        known = {}
        with self._path.open("a+b") as file:  # If it cannot be written, nothing is paid for yet.
            file.seek(0)
            for line in file:
                with suppress(TypeError, ValueError):
                    key, row = json.loads(line)
                    known[key] = row
        return known


def _line(answer: tuple[str, list[float] | None]) -> bytes:
    """Return a line of the cache. Its break comes first, to end a line that a killed run left."""
    return b"\n" + json.dumps(answer).encode()
