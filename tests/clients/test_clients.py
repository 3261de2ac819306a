"""Real agents against a scripted model. tools/check-clients installs them, and runs this."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from agent_model import ANSWER, ARGUMENTS, call_of, serve_agent
from harness import parse
from serving import PATIENCE

CLIENTS = Path(os.environ["TANDEM_TEST_CLIENTS"])
QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


@pytest.fixture
def run(tmp_path):
    """Runs a client in an empty home. Its proxy for all but loopback is a port that refuses."""

    def start(server, *command):
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = {
            "HOME": str(tmp_path / "home"),
            "PATH": "/usr/bin:/bin",
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "ANTHROPIC_BASE_URL": server.url,
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "none"),
            **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], proxy),
            "NO_PROXY": "127.0.0.1",
            **QUIET,
        }
        done = subprocess.run(
            command,
            cwd=tmp_path / "work",
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr + server.log()
        return done.stdout

    (tmp_path / "home").mkdir()
    (tmp_path / "work").mkdir()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield start


@pytest.mark.parametrize(
    ("framework", "ways"),
    [("openai_agents", 4), ("pydantic_ai", 6), ("langchain", 6), ("litellm", 6)],
)
def test_a_round_trip(run, tmp_path, framework, ways):
    script = Path(__file__).with_name("round_trips.py")
    with serve_agent(tmp_path, thinks=True) as server:
        trips = parse(run(server, CLIENTS / "bin" / "python", script, framework, server.url))
        assert len(trips) == ways
        for trip in trips:
            assert (trip["cities"], trip["answer"]) == ([ARGUMENTS["city"]], ANSWER), trip
        assert re.findall(r"/v1/\S+ (\d+) in", server.log()) == ["200"] * 2 * ways


CODEX_CONFIG = """
model = "{model}"
model_provider = "tandem"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{exporter = "none", metrics_exporter = "none"}}
features = {{plugins = false, apps = false}}

[model_providers.tandem]
name = "Tandem"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
"""
PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-old\n+new\n*** End Patch\n"


@pytest.mark.parametrize(
    ("model", "call"),
    [
        ("local", call_of("exec_command", {"cmd": "sed -i s/old/new/ note.txt"})),
        ("gpt-5.5", call_of("apply_patch", {"input": PATCH})),  # this name gets a custom tool
    ],
    ids=["shell", "patch"],
)
def test_codex_edits_a_file(run, tmp_path, model, call):
    (codex,) = CLIENTS.glob("lib/*/site-packages/codex_cli_bin/bin/codex")
    note, home = tmp_path / "work" / "note.txt", tmp_path / "home" / ".codex"
    note.write_text("old\n")
    home.mkdir()
    with serve_agent(tmp_path, "--context", 65536, says=call, thinks=True) as server:
        (home / "config.toml").write_text(CODEX_CONFIG.format(model=model, url=server.url))
        flags = ["--skip-git-repo-check", "--sandbox", "workspace-write"]
        assert run(server, codex, "exec", *flags, "Renew the note.").strip() == ANSWER
        assert note.read_text() == "new\n"
        server.wait_for(r"cached(.*\n)+.*cached")
        _, (prompt, cached) = re.findall(r"(\d+) prompt tokens \((\d+) cached", server.log())
        print(f"the second turn reused {cached} of {prompt} tokens")
        assert int(cached) > 0.9 * int(prompt)
