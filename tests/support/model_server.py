"""A scripted OpenAI-compatible model server on loopback. It runs no model.

    with ModelServer() as server:                           # fills each schema, first enum value first
        os.environ["OPENAI_BASE_URL"] = server.url
    ModelServer(lambda request: 503)                        # an HTTP error
    ModelServer(lambda request: "plain text")               # the text of every sample
    ModelServer(lambda request: fill(schema_of(request), pick=1))   # a dict is sent as JSON
    ModelServer(lambda request: [{"a": 1}, "junk", Cut("{")])       # one entry for each sample
    ModelServer(lambda request: Raw(429, {...}, {"Retry-After": "1"}))
    ModelServer(lambda request: HANG if "x" in text_of(request) else None)   # None is the default reply

The callable runs in the connection's own thread, so it may sleep or wait.
"""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXT = "Scripted text."
HANG = object()
"""Accepts the request and never answers."""


@dataclass
class RawResponse:
    """A complete HTTP response. A bytes body is sent unchanged, and any other as JSON."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


@dataclass
class TruncatedSample:
    """A sample truncated at the output token limit."""

    text: str = ""


def fill_schema(schema, pick=0, root=None):
    """Returns a value that fits the schema, with the value at index `pick` (or the last) of each enum."""
    root = root or schema
    if "$ref" in schema:
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = target[key]
        return fill_schema(target, pick, root)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return schema["enum"][min(pick, len(schema["enum"]) - 1)]
    if "anyOf" in schema:
        return fill_schema(schema["anyOf"][0], pick, root)
    kind = schema.get("type", "object")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {name: fill_schema(item, pick, root) for name, item in schema.get("properties", {}).items()}
    if kind == "array":
        count = min(max(schema.get("minItems", 0), 2), schema.get("maxItems", 1000))
        return [fill_schema(schema.get("items", {"type": "string"}), pick, root) for _ in range(count)]
    if kind in ("integer", "number"):
        return schema.get("maximum", 1)
    return {"boolean": not pick, "null": None}.get(kind, TEXT)


def get_request_schema(request):
    """Returns the schema of a request's `response_format` or forced tool, or None."""
    if request.get("tools"):
        return request["tools"][0]["function"]["parameters"]
    return (request.get("response_format") or {}).get("json_schema", {}).get("schema")


def get_request_text(request):
    """Returns all the text of a request's messages."""
    contents = [message.get("content") or "" for message in request["messages"]]
    return "\n".join(c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents)


def build_error_response(status, message, headers=None, **fields):
    """Returns an error response in OpenAI's format."""
    return RawResponse(status, {"error": {"message": message, **fields}}, headers or {})


def make_sequential_script(*replies):
    """Returns a script that returns `replies` in order, and then the default reply."""
    remaining = iter(replies)
    return lambda request: next(remaining, None)


class ModelServer:
    """Records each request in `requests`, `headers` and `paths`. `peak` is the maximum concurrency."""

    prefix = "/v1"

    def __init__(self, reply=None):
        self.reply = reply
        self.requests, self.headers, self.paths = [], [], []
        self.busy = self.peak = 0
        self._lock, self._closing = threading.Lock(), threading.Event()

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}{self.prefix}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def route(self, path, headers, data):
        """Returns the response to one HTTP request, or None to drop the connection."""
        if not self.generates(path):
            return build_error_response(404, f"No route {path}")
        request = json.loads(data)
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            self.paths.append(path)
            self.busy += 1
            self.peak = max(self.peak, self.busy)
        try:
            return self._build_response(request)
        finally:
            with self._lock:
                self.busy -= 1

    def _build_response(self, request):
        scripted = self.reply(request) if self.reply else None
        if scripted is HANG:
            self._closing.wait()
            return None
        if isinstance(scripted, RawResponse):
            return scripted
        if isinstance(scripted, int):
            return build_error_response(scripted, f"Scripted error {scripted}")
        if scripted is None:
            schema = self.schema(request)
            scripted = fill_schema(schema) if schema else TEXT
        samples = scripted if isinstance(scripted, list) else [scripted] * self.samples(request)
        return RawResponse(200, self.completion(request, samples))

    def generates(self, path):
        return path.split("?")[0].endswith("/chat/completions")

    def schema(self, request):
        return get_request_schema(request)

    def samples(self, request):
        return request.get("n") or 1

    def completion(self, request, samples):
        """Usage is 100 tokens in, and 10 out for each sample."""
        return {
            "id": "scripted",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [_build_choice(request, index, sample) for index, sample in enumerate(samples)],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10 * len(samples)},
        }


def serialize_sample(sample):
    if isinstance(sample, TruncatedSample):
        return sample.text
    return sample if isinstance(sample, str) else json.dumps(sample, ensure_ascii=False)


def _build_choice(request, index, sample):
    message = {"role": "assistant", "content": serialize_sample(sample)}
    if request.get("tools") and isinstance(sample, dict):
        function = {"name": request["tools"][0]["function"]["name"], "arguments": serialize_sample(sample)}
        message |= {"content": None, "tool_calls": [{"id": "call", "type": "function", "function": function}]}
    return {
        "index": index,
        "message": message,
        "finish_reason": "length" if isinstance(sample, TruncatedSample) else "stop",
    }


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        data = self.rfile.read(size)
        owner, headers = self.server.owner, {name.lower(): value for name, value in self.headers.items()}
        headers[":method"] = self.command
        is_aborted = len(data) < size or owner._closing.is_set()
        response = None if is_aborted else owner.route(self.path, headers, data)
        if response is None:
            self.close_connection = True
            return
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **response.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass
