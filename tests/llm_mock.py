"""An OpenAI-compatible chat server on loopback, which answers as a function tells it to."""

import json
import math
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fastcbm.records.labels import label_name


@dataclass
class Response:
    """This is sent as it is. A `status` of 0 drops the connection."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def text(self):
        """This is the user's text, as `fastcbm.teachers.prompt.as_sent` gives it."""
        return re.search(r"<text>\n(.*?)\n</text>", self.prompt, re.DOTALL)[1]


@dataclass
class Server:
    url: str
    requests: list[Request]

    @property
    def texts(self):
        return [request.text for request in self.requests]


def error(status, message, code=None, headers=None):
    return Response(status, {"error": {"message": message, "code": code}}, headers or {})


def logprobs(*steps):
    """A step is a certain token, or tokens with probabilities, of which the first was written."""

    def entry(token, probability):
        piece = token if isinstance(token, bytes) else token.encode()
        logprob = math.log(probability) if probability else -9999.0
        return {"token": piece.decode(errors="replace"), "bytes": list(piece), "logprob": logprob}

    tops = [
        [entry(*pair) for pair in (step if isinstance(step, dict) else {step: 1}).items()]
        for step in steps
    ]
    return {"content": [top[0] | {"top_logprobs": top} for top in tops]}


def completion(content, logprobs=None, finish_reason="stop", **body):
    """Return a reply with exactly this content. Every reply counts as 10 tokens."""
    message = {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish_reason}
    return Response(200, {"choices": [choice], "usage": {"total_tokens": 10}} | body)


def _in_form(answer, body):
    """Write an answer as the request's schema asks."""
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    properties = schema.get("properties", {})
    key = next(iter(properties), "label")
    if isinstance(answer, list | tuple | set):
        names = [label_name(tag) for tag in answer]
        if properties and properties[key]["type"] == "boolean":
            return completion(json.dumps({tag: tag in names for tag in properties}))
        return completion(json.dumps({"tags": names}))
    shares = answer if isinstance(answer, dict) else {answer: 1}
    likeliest = sorted(shares, key=shares.get, reverse=True)[: body.get("top_logprobs", 1)]
    top = {json.dumps(label_name(x), ensure_ascii=False)[1:]: shares[x] for x in likeliest}
    tokens = logprobs(f'{{"{key}": "', top, "}") if body.get("logprobs") else None
    return completion(f'{{"{key}": "{next(iter(top))}}}', tokens)


@contextmanager
def serving(answer, check=lambda request: None):
    """Yield a `Server`, which has the `url` and records the `requests`.

    `answer` takes a text. It returns a label or a score, a list of tags, a dict of labels with
    their probabilities, or a `Response`. `check` sees each `Request` first, and may return a
    `Response` in the answer's place. Both are called from several threads.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            headers = {name.lower(): value for name, value in self.headers.items()}
            requests.append(request := Request(self.path, headers, body))
            if self.path != "/v1/chat/completions":
                response = Response(404, "Not Found")
            elif not isinstance(response := check(request) or answer(request.text), Response):
                response = _in_form(response, body)
            if not response.status:
                self.close_connection = True
                return
            is_text = isinstance(response.body, str)
            content = (response.body if is_text else json.dumps(response.body)).encode()
            kind = "text/html" if is_text else "application/json"
            self.send_response(response.status)
            sent = {"Content-Type": kind, "Content-Length": len(content)} | response.headers
            for name, value in sent.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 64  # With the default of 5, a connection can wait for a second.

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Server(f"http://127.0.0.1:{listener.server_port}/v1", requests)
        finally:
            listener.shutdown()
