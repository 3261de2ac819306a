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
