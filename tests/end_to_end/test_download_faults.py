"""Downloads from a server, a network and a disk that misbehave."""

import contextlib
import email.utils
import json
import os
import random
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from harness import TANDEM, refusal, tandem
from local_hub import LocalHub, Reply, Request, checksum, refuse

NAME = "hf:owner/model"
BODY = random.Random(1).randbytes(300_000)
Change = Callable[[Reply], Reply]


def header(name: str, value: str) -> Change:
    """An empty value leaves the header out."""
    return lambda reply: replace(reply, headers=reply.headers | {name: value})


def cut(count: int) -> Change:
    return lambda reply: replace(reply, cut_at=count)


def at_once(change: Change) -> Change:
    return lambda reply: header("Retry-After", "0")(change(reply))


def part(hub: LocalHub) -> Path:
    return hub.folder / "blobs" / f"{checksum('m.gguf', BODY)}.incomplete"


def leave_part(hub: LocalHub, data: bytes) -> None:
    part(hub).parent.mkdir(parents=True)
    part(hub).write_bytes(data)


def assert_pulled(hub: LocalHub, starts: list[int], **env: str) -> None:
    path = Path(tandem("pull", NAME, env=hub.env | env).stdout.strip())
    assert path.read_bytes() == BODY
    assert list((hub.folder / "blobs").iterdir()) == [path.resolve()]
    assert hub.downloads() == [("m.gguf", start) for start in starts]


def failure(hub: LocalHub, wrapper: tuple[str, ...] = (), **env: str) -> str:
    """The last message of a pull that must leave nothing that passes for a model."""
    done = tandem("pull", NAME, status=1, env=hub.env | env, wrapper=wrapper)
    assert done.stdout == ""
    assert not (hub.folder / "snapshots").exists()
    assert not (hub.folder / "refs").exists()
    assert {path.suffix for path in hub.folder.glob("blobs/*")} <= {".incomplete"}
    return str(done.stderr.splitlines()[-1])


@pytest.fixture(autouse=True)
def _published(hub: LocalHub) -> None:
    hub.publish({"m.gguf": BODY})


def test_a_connection_that_keeps_breaking_is_resumed(hub: LocalHub) -> None:
    hub.fail("store", cut(20_000))
    assert_pulled(hub, list(range(0, len(BODY), 20_000)))


def test_a_short_body_without_a_length_is_resumed(hub: LocalHub) -> None:
    hub.fail("store", lambda r: Reply(200, {"Content-Length": ""}, r.body[:1000]), times=1)
    assert_pulled(hub, [0, 1000])


def test_a_stalled_transfer_is_resumed(hub: LocalHub) -> None:
    never = threading.Event()
    hub.fail("store", lambda reply: replace(reply, cut_at=1, hold=never), times=1)
    assert_pulled(hub, [0, 1], HF_HUB_DOWNLOAD_TIMEOUT="1")


@pytest.mark.parametrize("kind", ["list", "resolve", "store"])
@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_busy_server_is_asked_again(hub: LocalHub, kind: str, status: int) -> None:
    hub.fail(kind, lambda _: refuse(status), times=2)
    assert_pulled(hub, [0] * (3 if kind == "store" else 1))


def test_a_listing_that_breaks_off_is_asked_for_again(hub: LocalHub) -> None:
    hub.fail("list", cut(30), times=1)
    assert_pulled(hub, [0])


@pytest.mark.parametrize(
    ("left", "starts"),
    [(BODY[:5000], [5000]), (BODY, []), (b"x" * 5000, [5000, 0]), (BODY + b"x", [0])],
    ids=["a start", "all of it", "wrong bytes", "too long"],
)
def test_what_an_earlier_run_left(hub: LocalHub, left: bytes, starts: list[int]) -> None:
    leave_part(hub, left)
    assert_pulled(hub, starts)


SPOILT_RESUMPTIONS: dict[str, tuple[Change, list[int]]] = {
    "the range is ignored": (lambda _: Reply(200, {}, BODY), [5000]),
    "a login page": (lambda _: Reply(200, {}, b"<html>Log in</html>"), [5000, 5000]),
    "a later range": (header("Content-Range", "bytes 6000-299999/300000"), [5000, 5000]),
    "no range is named": (header("Content-Range", ""), [5000, 5000]),
}


@pytest.mark.parametrize("case", SPOILT_RESUMPTIONS)
def test_a_wrong_answer_to_a_range_loses_nothing(hub: LocalHub, case: str) -> None:
    change, starts = SPOILT_RESUMPTIONS[case]
    leave_part(hub, BODY[:5000])
    hub.fail("store", at_once(change), times=1)
    assert_pulled(hub, starts)


FAILURES: dict[str, tuple[str, Change, str]] = {
    "other bytes": ("store", lambda r: replace(r, body=r.body[::-1]), "checksum"),
    "fewer bytes": ("store", lambda r: replace(r, body=r.body[1:]), "300000 bytes, but"),
    "endless bytes": ("store", lambda _: Reply(200, {"Content-Length": ""}, BODY * 2), "more"),
    "never further": ("store", lambda _: Reply(200, {}, BODY, cut_at=10), "no whole answer"),
    "always busy": ("store", lambda _: refuse(503), "503; try again later"),
    "gated": ("resolve", lambda _: refuse(401, "GatedRepo"), "gated: accept its terms"),
    "no allowance": ("resolve", lambda _: refuse(402, "EgressLimitReached"), "its allowance"),
    "disabled": (
        "list",
        lambda _: Reply(403, {"X-Error-Message": "Access to this resource is disabled."}),
        "the Hub has disabled the model",
    ),
    "a blocked store": ("store", lambda _: refuse(403), "the file store at http://127.0.0.1"),
    "a limit for strangers": ("list", lambda _: refuse(429), "set HF_TOKEN for a higher rate"),
    "a loop": ("resolve", lambda _: Reply(302, {"Location": "m.gguf"}), "redirects over"),
    "nowhere to go": ("resolve", lambda _: Reply(302, {}), "302"),
    "a local file": ("store", lambda _: Reply(302, {"Location": f"file://{__file__}"}), "refusing"),
    "a path for a checksum": ("resolve", header("X-Linked-ETag", '"../../x"'), "not a checksum"),
    "over the disk's size": ("resolve", header("X-Linked-Size", str(2**60)), "needs 1.0 EiB"),
    "a login page": ("list", lambda _: Reply(200, {}, b"<html>"), "wants a login"),
    "an empty answer": ("list", lambda _: Reply(200, {}), "not a commit and its files"),
    "a path for a commit": (
        "list",
        lambda r: replace(r, body=json.dumps(json.loads(r.body) | {"sha": "../x"}).encode()),
        "not a commit",
    ),
    "terminal codes": ("list", lambda _: Reply(400, {"X-Error-Message": "\033[2J"}), "(?[2J)"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_named_and_the_next_run_recovers(hub: LocalHub, case: str) -> None:
    kind, change, want = FAILURES[case]
    hub.fail(kind, at_once(change))
    hub.fail("store", header("Retry-After", "0"))
    assert want in failure(hub)
    hub.faults.clear()
    assert Path(tandem("pull", NAME, env=hub.env).stdout.strip()).read_bytes() == BODY


def test_a_small_file_has_a_checksum_too(hub: LocalHub) -> None:
    hub.publish({"config.json": b"ab", "tokenizer.json": b"{}", "model.safetensors": BODY})
    hub.fail("small", lambda reply: replace(reply, body=b"ba"))
    assert "config.json: it came twice with a checksum" in failure(hub)


def test_a_long_wait_is_reported_instead(hub: LocalHub) -> None:
    hub.fail("list", lambda _: refuse(429, wait=3600))
    assert "try again later, in 3600 s" in failure(hub)


@pytest.mark.parametrize(
    ("headers", "said"),
    [
        ({"RateLimit": '"api";r=0;t=290'}, "trying again in 290 s"),
        ({"ratelimit": '"pages";r=7;t=280, "resolvers"; r=0; t=55'}, "trying again in 55 s"),
        ({"RateLimit": '"api";r=0;t=55', "Retry-After": "70"}, "trying again in 70 s"),
        ({"RateLimit": '"api";r=0;t=4000'}, "later, in 4000 s"),
        ({"Retry-After": email.utils.formatdate(time.time() + 86400, usegmt=True)}, "later, in "),
    ],
    ids=["a window", "two quotas", "both headers", "too long", "a date"],
)
@pytest.mark.parametrize("kind", ["list", "resolve"])
def test_a_rate_limit_sets_the_wait(
    hub: LocalHub, kind: str, headers: dict[str, str], said: str
) -> None:
    hub.fail(kind, lambda _: Reply(429, headers))
    env = os.environ | hub.env
    with subprocess.Popen([TANDEM, "pull", NAME], env=env, stderr=subprocess.PIPE) as pull:
        assert pull.stderr
        line = pull.stderr.readline().decode()
        pull.kill()
    assert said in line
    assert [request.kind for request in hub.requests].count(kind) == 1


def test_a_pull_goes_on_when_the_limit_is_renewed(hub: LocalHub) -> None:
    """The other header is on every reply, and asks for no wait while requests remain."""
    hub.fail("list", lambda _: Reply(429, {"RateLimit": '"api";r=0;t=1'}), times=1)
    hub.fail("resolve", lambda _: Reply(429, {"RateLimit": '"resolvers";r=9;t=4000'}), times=1)
    assert_pulled(hub, [0])


def test_a_huge_file_is_asked_for_in_ranges(hub: LocalHub) -> None:
    """A hole stands for the part that has come, so that the disk need not hold it."""
    size, left = 60 * 10**9, 2**30 + 5
    leave_part(hub, b"")
    os.truncate(part(hub), size - left)
    hub.fail("resolve", header("X-Linked-Size", str(size)))
    hub.fail("store", lambda _: refuse(400))
    tandem("tokenize", NAME, status=1, env=hub.env)
    part(hub).unlink()
    (asked,) = (request for request in hub.requests if request.kind == "store")
    assert (asked.start, asked.end(size)) == (size - left, size - 5)


def test_one_range_follows_another(hub: LocalHub) -> None:
    def shorten(request: Request, reply: Reply) -> Reply | None:
        start, end = request.start, request.start + 100_000
        where = {"Content-Range": f"bytes {start}-{end - 1}/{len(BODY)}"}
        return Reply(206, where, BODY[start:end]) if request.kind == "store" else None

    hub.faults.append(shorten)
    assert_pulled(hub, [0, 100_000, 200_000])


def test_no_server(hub: LocalHub) -> None:
    hub.close()
    assert f"no whole answer from {hub.url}" in failure(hub)
    assert "HF_ENDPOINT must start with" in failure(hub, HF_ENDPOINT="127.0.0.1")


def test_a_disk_that_fills_keeps_what_was_written(hub: LocalHub) -> None:
    limited = ("bash", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "bash")
    assert f"cannot write {part(hub)}: File too large" in failure(hub, limited)
    assert_pulled(hub, [0, 102_400])


def test_a_cache_that_cannot_be_made(hub: LocalHub) -> None:
    hub.home.write_text("a file")
    assert "Not a directory; set HF_HUB_CACHE" in failure(hub)


@pytest.mark.parametrize("name", ["../../../../x", "a/../../../../../x", "{}/x", "a\\x", "\033x"])
def test_a_file_name_cannot_leave_the_cache(hub: LocalHub, tmp_path: Path, name: str) -> None:
    name = name.format(tmp_path)
    index = json.dumps({"weight_map": {"w": name}}).encode()
    folder = {"config.json": b"{}", "tokenizer.json": b"{}", "model.safetensors.index.json": index}
    for files in ({f"{name}.gguf": BODY}, folder | {name: BODY}):
        hub.publish(files)
        assert "refusing the file name" in tandem("pull", NAME, status=1, env=hub.env).stderr
    assert not [path for path in tmp_path.rglob("*") if path.stem in ("x", "a\\x", "\033x")]


@contextlib.contextmanager
def held_pull(hub: LocalHub) -> Iterator[tuple["subprocess.Popen[bytes]", threading.Event]]:
    """A pull that has 100,000 bytes on disk, and gets the rest when the event is set."""
    release = threading.Event()
    hub.fail("store", lambda reply: replace(reply, cut_at=100_000, hold=release), times=1)
    with subprocess.Popen([TANDEM, "pull", NAME], env=os.environ | hub.env) as first:
        while not (part(hub).exists() and part(hub).stat().st_size == 100_000):
            assert first.poll() is None
            time.sleep(0.01)
        try:
            yield first, release
        finally:
            release.set()


def test_a_killed_pull_is_resumed(hub: LocalHub) -> None:
    with held_pull(hub) as (first, _):
        first.kill()
    assert "never downloaded" in refusal("pull", NAME, env=hub.env | {"HF_HUB_OFFLINE": "yes"})
    assert_pulled(hub, [0, 100_000])


def test_two_pulls_download_once(hub: LocalHub) -> None:
    with held_pull(hub) as (first, release):
        env = os.environ | hub.env
        with subprocess.Popen([TANDEM, "pull", NAME], env=env, stderr=subprocess.PIPE) as second:
            assert second.stderr
            assert b"waiting for another process" in second.stderr.readline()
            release.set()
    assert (first.returncode, second.returncode) == (0, 0)
    assert_pulled(hub, [0])


def test_two_pulls_agree_where_locks_do_not_work(hub: LocalHub) -> None:
    hub.folder.parent.mkdir(parents=True)
    (hub.folder.parent / ".locks").write_text("not a folder")
    with held_pull(hub) as (first, _):
        assert_pulled(hub, [0, 100_000])
    assert first.returncode == 0
    assert_pulled(hub, [])


@pytest.mark.parametrize("source", ["variable", "file"])
@pytest.mark.parametrize("store", ["another port", "another host"])
def test_the_token_stays_with_the_endpoint(hub: LocalHub, source: str, store: str) -> None:
    hub.publish({"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": BODY})
    if store == "another host":
        hub.store_url = f"http://localhost:{hub.port}"
    hub.fail("resolve", header("X-Linked-Size", ""))  # so that HEAD goes to the store too
    hub.fail("store", cut(1000), times=1)
    hub.home.mkdir()
    (hub.home / "token").write_text("from-file\r\n")
    token = " from-variable\n" if source == "variable" else ""
    done = tandem("pull", NAME, env=hub.env | {"HF_TOKEN": token})
    sent = {(request.kind, request.headers["Authorization"]) for request in hub.requests}
    bearer = f"Bearer from-{source}"
    assert sent == {("list", bearer), ("resolve", bearer), ("small", bearer), ("store", None)}
    assert "from-" not in done.stderr


def test_the_token_can_be_withheld(hub: LocalHub) -> None:
    env = {"HF_TOKEN": "made-up", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    tandem("pull", NAME, env=hub.env | env)
    assert {request.headers["Authorization"] for request in hub.requests} == {None}


def test_a_token_cannot_add_headers(hub: LocalHub) -> None:
    message = failure(hub, HF_TOKEN="made-up\r\nX-Extra: 1")
    assert "HF_TOKEN holds more than a token" in message
    assert "made-up" not in message
    assert hub.requests == []


def test_https_is_verified_and_never_left(tmp_path: Path) -> None:
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    files = ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with contextlib.closing(LocalHub(tmp_path / "secure", tls)) as hub:
        hub.publish({"m.gguf": BODY})
        assert "set SSL_CERT_FILE" in failure(hub)
        assert "not an https address" in failure(hub, SSL_CERT_FILE=str(certificate))
        hub.store_url = hub.url
        assert_pulled(hub, [0], SSL_CERT_FILE=str(certificate))
