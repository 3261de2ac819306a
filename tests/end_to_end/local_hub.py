"""A Hugging Face Hub on loopback, with a file store on a second port, and faults on request."""

import hashlib
import http.server
import json
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

REPOSITORY = "owner/model"
LARGE = (".gguf", ".safetensors")


@dataclass
class Request:
    method: str
    kind: str  # "list", "tree", "resolve", or the redirects' targets "small" and "store"
    name: str
    port: int
    headers: Message

    @property
    def start(self) -> int:
        return int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])

    def end(self, size: int) -> int:
        """Of the range that is asked for, in a file of that size."""
        last = self.headers.get("Range", "").partition("-")[2]
        return min(int(last) + 1, size) if last else size


@dataclass
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes = b""
    cut_at: int | None = None  # the connection closes after this much of the body
    hold: threading.Event | None = None  # or pauses there until this is set, and then goes on


Fault = Callable[[Request, Reply], Reply | None]


def git_hash(body: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()


def checksum(name: str, body: bytes) -> str:
    return hashlib.sha256(body).hexdigest() if name.endswith(LARGE) else git_hash(body)


def refuse(status: int, code: str = "", wait: int = 0) -> Reply:
    return Reply(status, {"X-Error-Code": code, "Retry-After": str(wait)}, b"<html>Sorry</html>")


class LocalHub:
    """Each of `faults` sees every request and its reply, which it may change or replace."""

    def __init__(self, home: Path, tls: ssl.SSLContext | None = None) -> None:
        self.home = home
        self.folder = home / "hub" / "models--owner--model"
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.requests: list[Request] = []
        self.faults: list[Fault] = []
        self.servers = [self.serve(tls), self.serve(None)]
        self.port, store_port = (server.server_port for server in self.servers)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.store_url = f"http://127.0.0.1:{store_port}"
        cleared = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]
        cleared += ["HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
        cleared += ["HF_HUB_DISABLE_IMPLICIT_TOKEN"]
        self.env = dict.fromkeys(cleared, "")
        self.env |= {"HF_HOME": str(home), "HF_ENDPOINT": self.url, "no_proxy": "*"}

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files: dict[str, bytes], revision: str = "main") -> Path:
        """Makes a commit, and gives the folder that its snapshot will have."""
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.refs[revision] = files, commit
        return self.folder / "snapshots" / commit

    def downloads(self) -> list[tuple[str, int]]:
        """The name and first byte of each transfer since the last call."""
        requests, self.requests = self.requests, []
        kinds = ("small", "store")
        return [(r.name, r.start) for r in requests if r.method == "GET" and r.kind in kinds]

    def weight_bytes(self) -> int:
        """How much the file store was asked for, of the latest commit, since the last call."""
        requests, self.requests = self.requests, []
        files = list(self.commits.values())[-1]
        gets = [r for r in requests if (r.method, r.kind) == ("GET", "store")]
        return sum(r.end(len(files[r.name])) - r.start for r in gets)

    def fail(self, kind: str, change: Callable[[Reply], Reply | None], times: int = 1000) -> None:
        """Spoils the next GET requests of a kind; for "resolve", the HEAD requests."""
        left = iter(range(times))

        def fault(request: Request, reply: Reply) -> Reply | None:
            method = "HEAD" if kind == "resolve" else "GET"
            applies = (request.kind, request.method) == (kind, method)
            return change(reply) if applies and next(left, None) is not None else None

        self.faults.append(fault)

    def listing(self, kind: str, commit: str) -> Reply:
        files = self.commits[commit]
        siblings = [{"rfilename": name} for name in files]
        model = {"id": REPOSITORY, "sha": commit, "siblings": siblings, "downloads": 10**30}
        tree = [
            {"type": "file", "path": name, "size": len(body), "oid": git_hash(body)}
            | (
                {"lfs": {"oid": checksum(name, body), "size": len(body), "pointerSize": 130}}
                if name.endswith(LARGE)
                else {}
            )
            for name, body in files.items()
        ]
        return Reply(200, {}, json.dumps(model if kind == "list" else tree).encode())

    def answer(self, request: Request, revision: str) -> Reply:
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return refuse(404, "RevisionNotFound")
        if request.kind in ("list", "tree"):
            return self.listing(request.kind, commit)
        if request.name not in self.commits[commit]:
            return refuse(404, "EntryNotFound")
        body = self.commits[commit][request.name]
        etag, tail = f'"{checksum(request.name, body)}"', f"{commit}/{quote(request.name)}"
        headers = {"X-Repo-Commit": commit}
        if request.kind == "resolve" and request.name.endswith(LARGE):
            headers |= {"Location": f"{self.store_url}/store/{tail}?signature=1"}
            return Reply(302, headers | {"X-Linked-ETag": etag, "X-Linked-Size": str(len(body))})
        if request.kind == "resolve":
            headers |= {"Location": f"/small/{tail}", "X-Linked-ETag": etag}
            return Reply(307, headers, b"Temporary Redirect")
        headers["ETag"] = etag if request.kind == "small" else f'"{"0" * 64}"'
        if "Range" not in request.headers:
            return Reply(200, headers, body)
        end = request.end(len(body))
        headers["Content-Range"] = f"bytes {request.start}-{end - 1}/{len(body)}"
        return Reply(206, headers, body[request.start : end])

    def respond(self, method: str, url: str, port: int, headers: Message) -> Reply:
        match [unquote(part) for part in urlsplit(url).path.split("/")[1:]]:
            case ["api", "models", "owner", "model"]:
                kind, revision, name = "list", "main", []
            case ["api", "models", "owner", "model", "revision" | "tree" as what, revision]:
                kind, name = "list" if what == "revision" else "tree", []
            case ["owner", "model", "resolve" as kind, revision, *name]:
                pass
            case ["small" | "store" as kind, revision, *name]:
                pass
            case _:
                return refuse(401, "RepoNotFound")
        request = Request(method, kind, "/".join(name), port, headers)
        self.requests.append(request)
        reply = self.answer(request, revision)
        for fault in self.faults:
            reply = fault(request, reply) or reply
        return reply

    def serve(self, tls: ssl.SSLContext | None) -> http.server.HTTPServer:
        hub = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                reply = hub.respond(self.command, self.path, server.server_port, self.headers)
                headers = {"Content-Length": str(len(reply.body))} | reply.headers
                self.send_response(reply.status)
                for name, value in headers.items():
                    if value:
                        self.send_header(name, value)
                self.end_headers()
                if self.command == "HEAD":
                    return
                self.wfile.write(reply.body[: reply.cut_at])
                if reply.hold and reply.hold.wait(60):
                    self.wfile.write(reply.body[reply.cut_at :])
                self.close_connection = reply.cut_at is not None or not headers["Content-Length"]

            do_HEAD = do_GET

            def log_message(self, format: str, *args: object) -> None:
                pass

        class Server(http.server.ThreadingHTTPServer):
            def handle_error(self, request: object, client_address: object) -> None:
                """Clients hang up on purpose."""

        server = Server(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server
