"""Who may use the server, and what it tells of them."""

import pytest
from harness import refusal
from serving import COMPLETIONS, Server

BODY = {"prompt": "a", "max_tokens": 1}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize("source", ["flag", "file", "environment"])
def test_keys(babbler, tmp_path, source):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfother\r\n\r\n sesame \r\n")
    flags = {"flag": ["--api-key", "sesame"], "file": ["--api-key-file", tmp_path / "keys"]}
    env = {"TANDEM_API_KEY": "sesame" if source == "environment" else "unused"}
    with Server(babbler, *flags.get(source, []), env=env) as server:
        assert server.client("sesame").completions.create(model="m", **BODY).choices
        for headers in [
            {},
            *map(bearer, ["", "sesam", "sesame1", "unused"]),
            {"Authorization": "sesame"},
        ]:
            for path, body in [(COMPLETIONS, BODY), ("/v1/models", None), ("/tokenize", BODY)]:
                reply = server.ask(path, body, headers)
                assert (reply.error(401)["code"], reply.headers["WWW-Authenticate"]) == (
                    "invalid_api_key",
                    "Bearer",
                )
        assert [server.ask(path).status for path in ("/", "/health", "/metrics")] == [200] * 3


def test_an_empty_key_does_not_open_the_server(babbler, tmp_path):
    (tmp_path / "keys").write_text("\n")
    assert "no key" in refusal("serve", babbler, "--api-key-file", tmp_path / "keys")
    assert "no key" in refusal("serve", babbler, "--api-key", "")
    assert "no key" in refusal("serve", babbler, env={"TANDEM_API_KEY": ""})
    assert "missing" in refusal("serve", babbler, "--api-key-file", tmp_path / "missing")


def test_stats_never_replace_the_keys(babbler, tmp_path):
    (tmp_path / "keys").write_text("sesame")
    flags = ["--api-key-file", tmp_path / "keys", "--stats", tmp_path / "keys"]
    assert "overwrite" in refusal("serve", babbler, *flags, "--chat-template", "chatml", status=2)


def test_origins(babbler):
    with Server(babbler, "--allow-origin", "https://App.example/") as server:
        own = server.ask(COMPLETIONS, BODY, {"Origin": server.url})
        assert (own.status, own.headers["Access-Control-Allow-Origin"]) == (200, None)
        rebound = {"Origin": "http://other.example", "Host": "other.example"}
        strangers = ["null", "http://app.example", "https://app.example.org", "http://127.0.0.1:1"]
        for headers in [rebound, *({"Origin": origin} for origin in strangers)]:
            reply = server.ask(COMPLETIONS, BODY, headers)
            assert (reply.error(403)["code"], reply.headers["Access-Control-Allow-Origin"]) == (
                "origin_not_allowed",
                None,
            )
        headers = {
            "Origin": "https://app.example",
            "Access-Control-Request-Headers": "authorization",
        }
        preflight = server.ask(COMPLETIONS, headers=headers, method="OPTIONS")
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
        for reply in (preflight, server.ask(COMPLETIONS, BODY, headers)):
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (
                200,
                "https://app.example",
            )
        assert server.metric("requests_total") == 2
    assert "an origin" in refusal("serve", babbler, "--allow-origin", "app.example", status=2)


def test_the_log_has_counts_and_no_text(babbler):
    with Server(babbler, "--api-key", "secret") as server:
        server.ask(COMPLETIONS, {"prompt": "secret", "max_tokens": 3}, bearer("secret")).json()
        server.ask(COMPLETIONS, b'{"secret', bearer("secret")).error(400)
        server.ask("/secret").error(404)
        server.wait_for(r"completions 200 in .* s, \d+ prompt tokens \(0 cached\), 3 generated")
        server.wait_for("completions 400")
        server.wait_for(" 404")
        assert "secret" not in server.log()
        assert "listening at http://127.0.0.1:" in server.log()


def test_a_port_that_is_taken(babbler):
    with Server(babbler) as server:
        assert "--port" in refusal("serve", babbler, "--port", server.port)


def test_comments_among_the_keys_are_no_keys(babbler, tmp_path):
    (tmp_path / "keys").write_text("#accounts\r\nfirst # the shop's\r\n  # old\r\nse#cond\r\n")
    with Server(babbler, "--api-key-file", tmp_path / "keys") as server:
        for key, status in {"#accounts": 401, "#": 401, "first": 200, "se#cond": 200}.items():
            assert (
                server.ask(COMPLETIONS, BODY, {"Authorization": f"Bearer {key}"}).status == status
            )
    (tmp_path / "keys").write_text("# nobody yet\n")
    assert "no key" in refusal("serve", babbler, "--api-key-file", tmp_path / "keys")


def test_prefixes_are_shared_only_within_a_key_and_a_salt(babbler, tmp_path):
    (tmp_path / "keys").write_text("a\nb\n")
    with Server(babbler, "--api-key-file", tmp_path / "keys") as server:

        def cached(key, **salt):
            body = {"prompt": list(range(300, 340)), "max_tokens": 1, **salt}
            reply = server.ask(COMPLETIONS, body, {"Authorization": f"Bearer {key}"})
            return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

        clients = [("a", None), ("b", None), ("a", "x"), ("b", "x"), ("a", "y"), ("a", "2:")]
        assert [cached(key, cache_salt=salt) for key, salt in clients] == [0] * 6
        assert [cached(key, cache_salt=salt) for key, salt in clients] == [32] * 6
        for salt in ("", "x\0y", "x" * 1025):
            reply = server.ask(
                COMPLETIONS, BODY | {"cache_salt": salt}, {"Authorization": "Bearer a"}
            )
            assert reply.error(400)["param"] == "cache_salt"


def test_on_loopback_a_strangers_name_learns_nothing(babbler):
    with Server(babbler, "--allow-host", "Proxy.example") as server:
        for path, body in (("/metrics", None), ("/v1/models", None), (COMPLETIONS, BODY)):
            for host in ("other.example:80", "localhost.other.example", "127.0.0.1.other.example"):
                assert (
                    server.ask(path, body, {"Host": host}).error(403)["code"] == "host_not_allowed"
                )
            for host in ("LOCALHOST:1", "10.0.0.1", "[::1]:8080", "proxy.example:443"):
                assert server.ask(path, body, {"Host": host}).status == 200
        assert server.ask("/health", headers={"Host": "other.example"}).status == 200
    with Server(babbler, "--api-key", "secret") as server:
        stranger = {"Host": "other.example"}
        server.ask("/metrics", headers=stranger).error(403)
        with_key = stranger | {"Authorization": "Bearer secret"}
        assert server.ask("/metrics", headers=with_key).status == 200
    assert "without a port" in refusal("serve", babbler, "--allow-host", "a.example:80", status=2)


def test_an_unknown_route_is_not_blamed_on_the_base_url(babbler):
    with Server(babbler) as server:
        assert "must end in /v1" in server.ask("/completions", BODY).error(404)["message"]
        assert "too often" in server.ask("/v1/v1/completions", BODY).error(404)["message"]
        message = server.ask("/v1/audio/speech", BODY).error(404)["message"]
        assert "base URL" not in message
        assert COMPLETIONS in message
