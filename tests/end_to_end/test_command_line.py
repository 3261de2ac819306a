"""Flags, inputs as people save them, limits and interruption."""

import json
import re
import signal
import subprocess

import pytest
from harness import BUILD, IS_SANITIZED, ROOT, TANDEM, batch, jsonl, parse, refusal, tandem
from tiny import Tiny

GOOD = [{"prompt": "a é", "max_tokens": 3}, {"prompt": [1, 260], "max_tokens": 2}]
needs_plain_memory = pytest.mark.skipif(IS_SANITIZED, reason="sanitizers reserve terabytes")


@pytest.mark.parametrize("command", [[], ["run"], ["bench"], ["devices"]])
def test_help_has_examples(command):
    text = tandem(*command, "--help").stdout
    assert "Examples:\n  tandem " in text
    assert max(map(len, text.splitlines())) <= 100


def test_help_is_grouped_and_lists_each_flag_once():
    commands = re.findall(r"^  ([a-z-]+) ", tandem("--help").stdout.split("\nMODEL")[0], re.M)
    assert (commands[0], commands[-3:]) == ("run", ["kernels", "cpu-kernels", "random-model"])
    for command in commands:
        text = tandem(command, "--help").stdout
        rows = re.findall(r"^(?:  --[a-z-]+|[A-Z][a-z ]+:$)", text, re.M)
        assert len(rows) == len(set(rows)), command
        assert max(map(len, text.splitlines())) <= 100, command
    sampling = tandem("run", "--help").stdout.split("Sampling:\n")[1].split("\n\n")[0]
    assert "--top-k" in sampling
    assert "--device" not in sampling


@pytest.mark.parametrize(
    ("words", "status", "advice"),
    [
        ("run -m model.gguf", 2, "the model's path with no flag before it"),
        ("run a -c 4096", 2, "use --context N"),
        ("run a -ngl 99", 2, "limit it with --device-memory"),
        ("serve a --max-model-len=4096", 2, "use --context N"),
        ("tokenize a -c 4096", 2, "`tandem tokenize --help` lists the flags"),
        ("ls", 2, "use `tandem list`"),
        ("owner/model", 2, "`tandem run hf:owner/model`"),
        ("model.gguf", 2, "`tandem run model.gguf`"),
        ("pull owner/model", 2, "such as hf:owner/model"),
        ("run owner/model:Q8_0", 1, "write hf:owner/model:Q8_0"),
        ("run https://huggingface.co/owner/model", 1, "write hf:owner/model"),
        ("run models/absent.gguf", 1, "check the path"),
    ],
)
def test_what_suits_another_program_is_pointed_to_ours(words, status, advice):
    assert advice in refusal(*words.split(), status=status)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-token", 3], "unknown flag --max-token; did you mean --max-tokens?"),
        (["--frobnicate"], "`tandem run --help` lists the flags"),
        (["--seed"], "--seed needs a value"),
        (["--raw=yes"], "--raw takes no value"),
        (["--threads", 0], "--threads takes a whole number from 1 to 1024"),
        (["--max-tokens", "-1"], "--max-tokens takes a whole number"),
        (["--temperature", "nan"], "--temperature takes a number from 0 to 100"),
        (["--top-p", "0,9"], "--top-p takes a number from 0 to 1"),
        (["--device-memory", "6X"], "a size such as 512M or 6G"),
        (["--device", "tpu"], "use auto, cpu, cuda[:N], vulkan[:N] or opencl[:N]"),
        (
            ["--schedule", "fastest"],
            "use auto, device-only, split, pipeline, stride:K, overlap or apex",
        ),
        (["--input", "-"], "give -p or --input, not both"),
        (["--output", "results.jsonl"], "--output is for a batch"),
        (["--stop", "\udcff"], "bytes of UTF-8"),
        (["upon"], "put a prompt in quotes"),
    ],
)
def test_wrong_usage(tiny, flags, cause):
    assert cause in refusal("run", tiny, "-p", "a", *flags, status=2)


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        (["--context", 20], ["prompt has 32 tokens", "context of 20", "raise --context"]),
        (["--device-kv-tokens", 16], ["KV cache of 16", "--device-kv-tokens"]),
        (["--device-memory", "100K"], ["--device-memory allows 100.0 KiB", "weights", "raise it"]),
        (["--host-memory", "0.1MiB"], ["--host-memory allows 102.4 KiB", "is needed", "raise it"]),
        (["--host-memory", "1M", "--device-kv-tokens", 9999], ["a smaller KV pool"]),
        (["--stats", "/nonexistent/stats.json"], ["give --stats another path"]),
    ],
)
def test_limits_name_the_cause_and_the_remedy(tiny, flags, causes):
    message = refusal("run", tiny, "-p", "a" * 30, "--device", "cpu", *flags)
    assert all(cause in message for cause in causes), message


def test_the_budget_that_a_refusal_asks_for_is_enough(tiny):
    args = ["run", tiny, "-p", "a", "--max-tokens", 1, "--device", "cpu", "--device-memory"]
    needed = re.search(r"about (.*) is needed", refusal(*args, "1K"))[1]
    assert tandem(*args, needed).stdout


def test_a_tight_budget_holds_and_changes_no_result(tiny):
    requests = [{"prompt": "ab" * 30, "max_tokens": 40, "ignore_eos": True}] * 30
    tight, stats = batch(tiny, requests, "--device", "cpu", "--host-memory", "600K")
    assert stats["host_bytes_peak"] <= 600 * 1024
    assert tight == batch(tiny, requests, "--device", "cpu")[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "a"', "bad JSON at column"),
        (b'{"prompt": "caf\xe9"}', "UTF-8"),
        (b'{"prompt":\r"a" \r junk}', "bad JSON"),
        (b'{"prompt": "a", "n": 0}', "n must be from 1 to"),
        (b'{"prompt": "a", "tool_choice": "none"}', 'goes with "messages"'),
        (b'{"prompt": "a", "repetition_penalty": 0}', "above 0"),
        (b'["a"]', 'either "prompt" or "messages"'),
        (b'{"prompt": "a", "prompt": "b"}', "duplicate"),
        (b'{"prompt": 5}', '"prompt" must be a string or a list of token ids'),
        (b'{"prompt": []}', "the prompt is empty"),
        (b'{"prompt": [1, 270]}', "token id 270"),
        (json.dumps({"prompt": [1] * 256}).encode(), "prompt has 256 tokens"),
        (b'{"prompt": "a", "max_tokens": 0}', '"max_tokens" must be a whole number of at least 1'),
        (b'{"prompt": "a", "temperature": "hot"}', '"temperature" must be a number'),
        (b'{"prompt": "a", "top_p": 1.5}', "top_p is 1.5, but must be from 0 to 1"),
        (b'{"prompt": "a", "logit_bias": {"x": 1}}', '"logit_bias" must map'),
        (b'{"prompt": "a", "stop": [""]}', "stop must be"),
        (b'{"prompt": "a", "temprature": 1}', '"temprature" is not supported'),
        (b'{"messages": [{"role": "user", "content": "a"}]}', "--chat-template chatml"),
    ],
)
def test_a_bad_line_loses_no_other(tiny, line, cause):
    text = jsonl(GOOD[:1]) + b"\n" + line + b"\n" + jsonl(GOOD[1:])
    first, bad, last = parse(tandem("run", tiny, "--input", "-", stdin=text, status=1).stdout)
    assert [first, {**last, "index": 1}] == batch(tiny, GOOD)[0]
    assert bad.keys() == {"index", "error"}
    assert bad["error"].startswith("line 3: ")
    assert cause in bad["error"]


def test_a_first_line_of_junk_loses_no_other(tiny):
    done = tandem("run", tiny, "--input", "-", stdin=b"\0\0junk\n" + jsonl(GOOD), status=1)
    assert ["error" in result for result in parse(done.stdout)] == [True, False, False]


SAVED_FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_clean_result(tiny, tmp_path, form):
    lines = "\n" + "\n \t\n".join(json.dumps(line, ensure_ascii=False) for line in GOOD) + "\n\n"
    (tmp_path / "batch.jsonl").write_bytes(SAVED_FORMS[form](lines))
    done = tandem("run", tiny, "--input", tmp_path / "batch.jsonl")
    assert parse(done.stdout) == batch(tiny, GOOD)[0]

    flags = ["--json", "--max-tokens", 2, "--logprobs", 2]
    piped = tandem("run", tiny, *flags, stdin=SAVED_FORMS[form]("a é\nb\n"))
    assert piped.stdout == tandem("run", tiny, *flags, "-p", "a é\nb").stdout


def test_text_in_another_encoding_is_refused(tiny):
    assert "not UTF-8 (byte 0xe9 at offset 3)" in refusal("run", tiny, stdin=b"caf\xe9 au lait")
    assert "save it as UTF-8" in refusal("run", tiny, stdin="ab".encode("utf-16-le"))


def test_message_parts_are_joined(tiny):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    requests = [{"messages": [{"role": "user", "content": content}]} for content in ("ab", parts)]
    flags = ["--chat-template", "chatml", "--max-tokens", 2, "--logprobs", 1]
    (whole, joined), _ = batch(tiny, requests, *flags)
    assert joined == {**whole, "index": 1}


def test_a_batch_beyond_the_queue_keeps_its_order(tiny):
    requests = [{"prompt": [1, 3 + i % 200], "max_tokens": 1 + i % 4} for i in range(1400)]
    tokens = [result["tokens"] for result in batch(tiny, requests, "--device", "cpu")[0]]
    assert tokens[:200] * 7 == tokens


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupting_keeps_finished_results(tiny, tmp_path, number):
    endless = {"prompt": "b", "ignore_eos": True}
    # The first result is printed only after the third, which is stuck behind the second, has ended.
    requests = [{**endless, "max_tokens": 2000}, endless, GOOD[0]]
    (tmp_path / "batch.jsonl").write_bytes(jsonl(requests))
    flags = ["--input", tmp_path / "batch.jsonl", "--stats", tmp_path / "stats.json"]
    command = [TANDEM, "run", tiny, "--context", "1000000", "--device", "cpu", *flags]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may be under nohup(1)
    ) as run:
        first = json.loads(run.stdout.readline())
        for _ in range(20):  # timeout(1) sends two, and people more
            run.send_signal(number)
        rest, errors = run.stdout.read(), run.stderr.read()
    assert (run.returncode, len(first["tokens"])) == (1, 2000)
    finished = {**batch(tiny, GOOD[:1])[0][0], "index": 2}
    assert parse(rest) == [{"index": 1, "error": "interrupted"}, finished]
    assert "2 of 3 requests finished" in errors
    assert json.loads((tmp_path / "stats.json").read_text())["requests"] == 3


def test_stats_never_replace_an_input(tiny, tmp_path):
    path = tmp_path / "batch.jsonl"
    path.write_bytes(jsonl(GOOD))
    assert "would overwrite" in refusal("run", tiny, "--input", path, "--stats", path)
    from_file = ["sh", "-c", f'"$@" < {path}', "sh"]
    assert "would overwrite" in refusal("run", tiny, "--stats", path, wrapper=from_file)
    assert path.read_bytes() == jsonl(GOOD)
    folder = Tiny().write_folder(tmp_path / "model")
    assert "would overwrite" in refusal("run", folder, "-p", "a", "--stats", folder / "config.json")


def test_a_full_disk_is_an_error(tiny):
    to_full_disk = ["sh", "-c", '"$@" > /dev/full', "sh"]
    assert "No space left" in refusal("run", tiny, "-p", "a", "--json", wrapper=to_full_disk)


def test_the_library_exports_only_the_public_api():
    symbols = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "-j", BUILD / "libtandem.so"], text=True
    ).split()
    headers = "".join(path.read_text() for path in (ROOT / "include" / "tandem").iterdir())
    declared = re.findall(r"^TANDEM_API [^(]*?(tandem_\w+)\(", headers, re.MULTILINE)
    assert sorted(
        s.split("@@TANDEM_")[0] for s in symbols if not s.startswith("TANDEM_")
    ) == sorted(declared)


@pytest.fixture(scope="module")
def llama_1b(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "1b.gguf"
    tandem("random-model", path, "--shape", "llama-3.2-1b")
    yield path
    path.unlink()


@pytest.mark.slow
@needs_plain_memory
def test_peak_memory_is_near_the_file(llama_1b):
    # Full steps of prefill, and every request's logits on the host.
    requests = jsonl([{"prompt": [1] * 8, "max_tokens": 1, "logprobs": 1}] * 70)
    flags = ["--input", "-", "--device", "cpu"]
    done = tandem("run", llama_1b, *flags, stdin=requests, wrapper=["/usr/bin/time", "-f", "%M"])
    kv_bytes = 64 * 16 * (16 * 8 * 64 * 2 * 2)
    assert int(done.stderr.split()[-1]) * 1024 < 1.2 * llama_1b.stat().st_size + kv_bytes


@pytest.mark.slow
@needs_plain_memory
@pytest.mark.parametrize("resource", ["as", "data"])
def test_default_pools_respect_resource_limits(llama_1b, resource):
    # The model's own context would take 4 GiB of KV cache.
    args = ["run", llama_1b, "-p", "x", "--max-tokens", 2, "--threads", 2]
    done = tandem(*args, wrapper=["prlimit", f"--{resource}={1100 << 20}"])
    assert "the KV cache holds" in done.stderr
    assert "(ulimit -" in refusal(*args, wrapper=["prlimit", f"--{resource}={700 << 20}"])
