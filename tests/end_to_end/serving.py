"""A running `tandem serve`, and OpenAI's specification to hold its replies against."""

import contextlib
import functools
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jsonschema
import openai
import yaml
from harness import CUDA_DRIVER, FINDINGS, TANDEM, data

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
PROMPT = "Once upon a time"
TOOLS_TEMPLATE = Path(__file__).with_name("tools.jinja")
PATIENCE = 600


def story():
    return data("models/stories260K.greedy.txt").read_text().rstrip("\n").removeprefix(PROMPT)


def until(condition, what="the condition"):
    """Waits for a value that is true. The limit only keeps a failure from hanging."""
    end = time.monotonic() + PATIENCE / 5
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def with_null(schema):
    """The specification still has OpenAPI 3.0's `nullable`."""
    if isinstance(schema, list):
        return list(map(with_null, schema))
    if not isinstance(schema, dict):
        return schema
    inner = {key: with_null(value) for key, value in schema.items()}
    return {"anyOf": [{"type": "null"}, inner]} if schema.get("nullable") is True else inner


@functools.cache
def specification():
    text = data("openai/openapi.yaml").read_text()
    return with_null(yaml.load(text, yaml.CSafeLoader)["components"]["schemas"])


def fields_of(schema):
    if "$ref" in schema:
        return fields_of(specification()[schema["$ref"].rsplit("/")[-1]])
    parts = [field for part in schema.get("allOf", []) for field in fields_of(part)]
    return [*schema.get("properties", {}), *parts]


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    )
    for key in keys:
        yield [key]
        yield from ([key, *rest] for rest in places(value[key]))


def conforms(value, name):
    """Without the outside data this checks nothing, and a test keeps only its own assertions."""
    if "TANDEM_TEST_DATA" not in os.environ:
        return value
    schema = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": specification()}}
    jsonschema.Draft202012Validator(schema).validate(value)
    return value


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    def error(self, status):
        assert self.status == status, self.body
        assert self.headers["Content-Type"] == "application/json"
        return conforms(json.loads(self.body), "ErrorResponse")["error"]


def events(response):
    for line in response:
        if line.startswith(b"data: "):
            yield None if line == b"data: [DONE]\n" else json.loads(line[6:])


class Address:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    @contextlib.contextmanager
    def send(self, path, body=None, headers=None, method=None):
        """A connection whose response has not been read."""
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        ) as link:
            body = json.dumps(body).encode() if isinstance(body, dict) else body
            link.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
            yield link

    @contextlib.contextmanager
    def stream(self, path, body, headers=None):
        with (
            self.send(path, {**body, "stream": True}, headers) as link,
            link.getresponse() as response,
        ):
            assert response.status == 200, response.read()
            yield events(response)

    def ask(self, *args, **options):
        with self.send(*args, **options) as link, link.getresponse() as response:
            return Reply(response.status, response.headers, response.read())

    def chunks(self, path, body):
        with self.stream(path, body) as stream:
            *chunks, done = stream
        assert done is None
        return chunks

    def client(self, key="none"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def metric(self, name):
        text = self.ask("/metrics").body.decode()
        return float(re.search(rf"^tandem_{re.escape(name)} (\S+)$", text, re.MULTILINE)[1])

    def wait_until_idle(self):
        names = ["requests_waiting", "requests_running", "kv_cache_usage_ratio"]
        until(lambda: not any(map(self.metric, names)), "every page to be returned")


class Server(Address):
    def __init__(self, model, *flags, env=None, waits=True, status=0, wrapper=()):
        flags = [*map(str, flags)]
        flags += [] if "--device" in flags else ["--device", "cpu"]
        self.status, self.log_file = status, tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*wrapper, TANDEM, "serve", model, "--port", "0", *flags],
            stderr=self.log_file,
            env={**os.environ, **(CUDA_DRIVER if "cuda" in flags else {}), **(env or {})},
        )
        super().__init__(int(self.wait_for(r"listening at http://.*:(\d+)\n")[1]))
        if waits:
            self.wait_for("tandem: serving")

    def log(self):
        return Path(self.log_file.name).read_text()

    def wait_for(self, pattern):
        until(lambda: self.process.poll() is not None or re.search(pattern, self.log()), pattern)
        return re.search(pattern, self.log()) or self.close()

    def resident_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])

    def close(self):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE / 5) == self.status, self.log()
            assert not FINDINGS.search(self.log()), self.log()
        finally:
            self.process.kill()
            self.log_file.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
