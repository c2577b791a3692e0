"""Gets one answer from an OpenAI-compatible server, and deals with each way that can go wrong."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from fastcbm.errors import FastcbmError, InputError, import_extra
from fastcbm.teachers.logprobs import Token, read_tokens

KEY_VARIABLE = "OPENAI_API_KEY"
ANSWER_TOKENS, THINKING_TOKENS = 512, 16_384
RETRIES, FIRST_RETRIES = 8, 2
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.5, 600

# No field of an error says these things on every server, so they are told by its words.
_LIMIT = "max_(completion_|new_)?tokens|in the completion|output tokens"
_NO_CREDIT = "insufficient.(quota|balance)|credit balance"
_BAD_TEXT = (
    "context.(length|size|window)|too (long|large)|maximum.{0,30}(length|tokens)|token limit"
    "|content.?(filter|policy|management|exists risk)|moderation|flagged|inappropriate|safety"
)


class Reply(NamedTuple):
    """What the model wrote, with its tokens. If the server `refused` the text, it is the reason."""

    content: str
    tokens: list[Token]
    refused: bool = False


class _Failure(NamedTuple):
    """A request that got no answer. Its `status` is 0 if nothing came back."""

    status: int
    message: str
    wait: float | None = None
    connected: bool = True


def base_url(url: str) -> str:
    """Return the `url` that the API's paths are added to. Raise InputError if it cannot be one."""
    url = url.strip()
    if re.search("[@?#]", url):  # The message leaves the URL out, since it may hold a secret.
        raise InputError(
            f"`teacher_url` cannot have a password or a query. Put the key in {KEY_VARIABLE}."
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        if re.fullmatch(r"[\d.]+", host := parts.hostname or ""):
            ip_address(host)
        is_whole = parts.scheme in ("http", "https") and host.encode("idna") and parts.port != 0
        if is_whole and url.isprintable() and " " not in url:
            return parts.geturl().rstrip("/").removesuffix("/chat/completions")
    raise InputError(f'`teacher_url` must be like http://localhost:8080/v1, and is "{url}".')


class Chat:
    """A model on a server, which several threads may ask at once.

    Parameters
    ----------
    model : str
        The server's name for the model.
    url : str
        What `base_url` gave. No request goes anywhere else.
    schema : dict[str, Any]
        The JSON schema of an answer.

    Attributes
    ----------
    requests, tokens : int
        How many requests the model has answered, and the tokens that it read and wrote for them.
    served : str
        The name of the model that answered, as the server gives it.
    """

    def __init__(self, model: str, url: str, schema: dict[str, Any]) -> None:
        self.model, self.url, self.served = model, url, model
        self.requests = self.tokens = 0
        self._client: Any = None
        self._lock = threading.Lock()
        self._paused_until = 0.0
        strict = {"name": "answer", "strict": True, "schema": schema}
        # When an error has the words of a key, the next of its choices is tried.
        self._choices: dict[str, list[dict[str, Any]]] = {
            "logprob": [*({"logprobs": True, "top_logprobs": n} for n in (20, 5)), {}],
            "temperature": [{"temperature": 0}, {}],
            "response.format|schema|grammar|structured.output": [
                {"response_format": {"type": "json_schema", "json_schema": strict}},
                {},
            ],
            _LIMIT: [
                {"max_tokens": ANSWER_TOKENS},
                {"max_tokens": THINKING_TOKENS},
                {"max_completion_tokens": THINKING_TOKENS},
                {},
            ],
        }

    @property
    def pause(self) -> float:
        """This is how many seconds remain of a wait that the server asked for."""
        return max(0, self._paused_until - time.monotonic())

    def open(self) -> None:
        """Make ready to ask."""
        self._openai = openai = import_extra("openai", "llm", "`teacher_url`")
        if not re.fullmatch("[ -~]*", _key()):
            raise InputError(f"{KEY_VARIABLE} has a character that no key has. Set it again.")
        # A proxy could read plain HTTP, so only HTTPS goes through one.
        http = openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=self.url.startswith("https:")
        )
        # The library's retries cannot be stopped, and would repeat a wrong URL or a spent quota.
        self._client = openai.OpenAI(
            base_url=self.url, api_key=_key() or "none", max_retries=0, http_client=http
        )

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def ask(self, prompt: str, stop: threading.Event) -> Reply | None:
        """Return the reply to a `prompt`, or None if `stop` is set before it could be sent."""
        choices, failures, wait = dict(self._choices), 0, 0.0
        while not stop.wait(max(wait, self.pause)):
            answered, wait = self.requests, 0
            result = self._send(prompt, choices)
            if not isinstance(result, _Failure):
                reply, needs_room = result
                if needs_room and choices[_LIMIT][0].get("max_tokens") == ANSWER_TOKENS:
                    choices[_LIMIT] = choices[_LIMIT][1:]
                    continue
                with self._lock:  # Only choices that got an answer hold for the other texts.
                    self._choices = {
                        words: min(left, choices[words], key=len)
                        for words, left in self._choices.items()
                    }
                return reply
            if result.status in (400, 403, 413, 422, 501):
                named = [words for words in choices if re.search(words, result.message, re.I)]
                if named := [words for words in named if len(choices[words]) > 1]:
                    choices[named[0]] = choices[named[0]][1:]
                    continue
                if result.status == 413 or re.search(_BAD_TEXT, result.message, re.I):
                    return Reply(result.message, [], refused=True)
            # A rate limit is no fault while other requests get through.
            failures = 1 if result.status == 429 and self.requests > answered else failures + 1
            if failures > self._retries(result):
                raise self._error(result)
            wait = max(result.wait or 0, FIRST_WAIT_SECONDS * 2 ** (failures - 1))
            if result.status == 429 or result.wait:
                self._paused_until = max(self._paused_until, time.monotonic() + wait)
            wait *= random.uniform(1, 1.25)
        return None

    def _send(
        self, prompt: str, choices: dict[str, list[dict[str, Any]]]
    ) -> tuple[Reply, bool] | _Failure:
        """Make one request. With its reply, tell whether the model was cut off as it thought."""
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.model,
                messages=[{"role": "user", "content": prompt}],  # Some models have no system role.
                extra_body={k: v for left in choices.values() for k, v in left[0].items()},
            ).http_response
        except self._openai.APIStatusError as error:
            response = error.response
        except self._openai.APIConnectionError as error:
            cause = error.__cause__ or error
            connected = not type(cause).__name__.startswith("Connect")
            return _Failure(0, str(cause) or str(error), connected=connected)
        try:
            body = json.loads(response.text)
            choice = body["choices"][0]
            message = choice["message"]
            content = message.get("content") or ""
            if not isinstance(content, str):
                content = "".join(part.get("text", "") for part in content)
            tokens = int((body.get("usage") or {}).get("total_tokens") or 0)
        except (AttributeError, LookupError, TypeError, ValueError):
            return _Failure(response.status_code, response.text, _retry_after(response.headers))
        with self._lock:
            self.requests += 1
            self.tokens += tokens
        self.served = str(body.get("model") or self.model)
        thought = message.get("reasoning_content") or message.get("reasoning") or not content
        is_cut = choice.get("finish_reason") == "length"
        reply = Reply(content, read_tokens(choice.get("logprobs")))
        return reply, is_cut and bool(thought or "<think" in content)

    def _retries(self, failure: _Failure) -> int:
        """Return how often a request may be repeated. Before the first answer, little is."""
        status, message, wait, connected = failure
        if re.search(_NO_CREDIT, message, re.I) or (wait or 0) > LONGEST_WAIT_SECONDS:
            return 0
        if status in (429, 503):
            return RETRIES
        if status in (0, 200, 408, 409) or status >= 500:
            return RETRIES if self.requests else FIRST_RETRIES * (connected and status != 200)
        return 0

    def _error(self, failure: _Failure) -> FastcbmError:
        status, message, wait, _ = failure
        server, said = f"The server at {self.url}", f" It said: {shown(message)}"
        again = "The answers so far are cached, so run again"
        if status == 402 or re.search(_NO_CREDIT, message, re.I):
            return FastcbmError(f"{server} has no quota left for you. {again} when it has.{said}")
        if status == 401 or (status in (400, 403) and re.search("api.?key", message, re.I)):
            fault = "refused the key in" if _key() else "needs a key. Put it in"
            return InputError(f"{server} {fault} {KEY_VARIABLE}.")
        if 300 <= status < 400:
            return InputError(
                f"{server} redirects, and texts go only where you say. Correct `teacher_url`."
            )
        if status in (400, 403, 404, 422) and self.model in message:
            return InputError(f'{server} refused the model "{self.model}". Check `teacher`.{said}')
        if status in (200, 404, 405) and not self.requests:
            return InputError(
                f'{server} has no chat API for the model "{self.model}". Check `teacher`, and '
                f"`teacher_url`, which usually ends in /v1.{said}"
            )
        if not status:
            remedy = f"{again} later" if self.requests else "Check `teacher_url`"
            return FastcbmError(f"{server} does not answer ({shown(message)}). {remedy}.")
        remedy = f" {again} in {wait:,.0f} seconds." if wait else f" {again} later."
        return FastcbmError(
            f'{server} gave status {status} for the model "{self.model}".'
            f"{remedy if self.requests or wait else ''}{said}"
        )


def shown(words: str) -> str:
    """Return a server's `words` as one short line, without the key or any telling part of it."""
    with suppress(LookupError, TypeError, ValueError):
        words = str(json.loads(words)["error"]["message"])
    key = _key()
    words = words.replace(key, "[key]") if len(key) >= 4 else words
    # Servers also show a part of a key, or its two ends with stars between.
    hidden = ["***", *(key[at : at + 8] for at in range(len(key) - 7))]
    kept = ["[key]" if any(p in word for p in hidden) else word for word in words.split()[:60]]
    return " ".join(kept)[:300].encode(errors="replace").decode() or "nothing"


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a server asks for, as milliseconds, as seconds or as a date."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
