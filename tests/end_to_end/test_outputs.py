"""Flags that write files destroy no other file, and piped text is never dropped."""

import json
import subprocess

import pytest
from harness import TANDEM, jsonl, parse, refusal, tandem

RUN = ["run", "MODEL", "--device", "cpu", "--max-tokens", 2]
SIMULATE = ["simulate", "--model", "llama-2-7b", "--profile", "t4", "--requests", 2]
WRITERS = {
    "run --stats": [*RUN, "-p", "a", "--stats"],
    "run --trace": [*RUN, "-p", "a", "--trace"],
    "run --output": [*RUN, "--input", "-", "--output"],
    "serve --stats": ["serve", "MODEL", "--port", 0, "--stats"],
    "bench --stats": ["bench", "MODEL", "--device", "cpu", "--workload", "2:2", "--stats"],
    "simulate --stats": [*SIMULATE, "--workload", "2:2", "--stats"],
    "simulate --trace": [*SIMULATE, "--workload", "2:2", "--trace"],
    "profile --output": ["profile", "MODEL", "--device", "cpu", "--output"],
    "conform --junit": ["conform", "--device", "cpu", "--filter", "combine*", "--junit"],
    "kernels --stats": ["kernels", "--device", "vulkan", "--time-limit", "1ms", "--stats"],
}
LINE = jsonl([{"prompt": "a"}])
OTHER_FILES = [
    b"my notes, with no line end",
    LINE,
    b'{"index": 0, "text": "a", "tokens": [3], "finish_reason": "length"}',
    b'{"timing": "good", "place": "here"}\n',
    b'{"timing": "measured", "generated_tokens": 1, "kernels": []}\n' * 2,
    b'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites>\n  <testsuite name="mine"/>\n',
]


def writers(*left_out):
    return [
        pytest.param(args, id=name, marks=[pytest.mark.vulkan] if "vulkan" in args else [])
        for name, args in WRITERS.items()
        if name.split()[0] not in left_out
    ]


def command(args, model, path):
    return [*(model if arg == "MODEL" else arg for arg in args), path]


def into(path, operator=">"):
    return ["sh", "-c", f'{{ echo before; "$@"; echo after; }} {operator} {path}', "sh"]


@pytest.mark.parametrize("args", writers())
def test_no_other_file_is_destroyed(tiny, tmp_path, args):
    path = tmp_path / "mine"
    for content in [*OTHER_FILES, tiny.read_bytes()]:
        path.write_bytes(content)
        message = refusal(*command(args, tiny, path), stdin=LINE, timeout=120)
        assert "would overwrite" in message
        assert str(path) in message
        assert path.read_bytes() == content


@pytest.mark.parametrize("args", writers("serve", "profile"))
def test_an_earlier_output_is_replaced(tiny, tmp_path, args):
    path = tmp_path / "out"
    for _ in range(2):
        done = tandem(*command(args, tiny, path), stdin=LINE, status=None)
        assert done.returncode == 0 or "time limit" in done.stderr
        if "--junit" in args:
            assert path.read_text().count("<testsuites>") == 1
        else:
            assert json.loads(path.read_text())


def test_stats_do_not_replace_the_profile(tiny, tmp_path):
    path = tmp_path / "p.json"
    tandem("profile", tiny, "--device", "cpu", "--output", path)
    before = path.read_bytes()
    assert str(path) in refusal("run", tiny, "-p", "a", "--profile", path, "--stats", path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "flags", [("--stats", "--trace"), ("--stats", "--output"), ("--trace", "--output")]
)
def test_two_flags_cannot_share_a_new_file(tiny, tmp_path, flags):
    named = [flags[0], tmp_path / "new", flags[1], f"{tmp_path}/./new"]
    assert "names too" in refusal("run", tiny, "--input", "-", *named, stdin=LINE)


@pytest.mark.parametrize("operator", [">", ">>"])
@pytest.mark.parametrize("name", ["-", "/dev/stdout", "the file"])
def test_stats_follow_redirected_output(tiny, tmp_path, name, operator):
    path = tmp_path / "out"
    args = [*RUN, "-p", "a", "--json", "--stats"]
    tandem(*command(args, tiny, path if name == "the file" else name), wrapper=into(path, operator))
    before, result, stats, after = path.read_text().splitlines()
    assert (before, after) == ("before", "after")
    assert len(json.loads(result)["tokens"]) == json.loads(stats)["generated_tokens"] == 2


def test_stats_follow_a_table(tmp_path):
    path = tmp_path / "out"
    tandem(*WRITERS["simulate --stats"], "-", wrapper=into(path))
    before, heading, *_, stats, after = path.read_text().splitlines()
    assert (before, heading.split()[0], after) == ("before", "simulated", "after")
    assert json.loads(stats)["requests"] == 2


@pytest.mark.parametrize("writer", ["run --trace", "run --output", "profile --output"])
def test_a_file_of_its_own_is_not_shared_with_stdout(tiny, tmp_path, writer):
    path = tmp_path / "out"
    done = tandem(*command(WRITERS[writer], tiny, path), stdin=LINE, wrapper=into(path))
    assert "the command's own output" in done.stderr
    assert path.read_text() == "before\nafter\n"


EXACT = ["--device", "cpu", "--json", "--max-tokens", "2", "--logprobs", "2"]


@pytest.mark.parametrize("template", [[], ["--chat-template", "chatml"]])
def test_piped_text_goes_before_the_prompt(tiny, template):
    piped = tandem("run", tiny, *EXACT, *template, "-p", "Sum up.", stdin=b"a\r\nb\r\n")
    assert piped.stdout == tandem("run", tiny, *EXACT, *template, "-p", "a\nb\n\nSum up.").stdout
    assert piped.stdout != tandem("run", tiny, *EXACT, *template, "-p", "Sum up.").stdout


@pytest.mark.parametrize("redirection", ["< /dev/null", "<&-", "0> /dev/null"])
def test_no_piped_text_leaves_the_prompt_alone(tiny, redirection):
    args = ["run", tiny, *EXACT, "-p", "a"]
    done = tandem(*args, wrapper=["sh", "-c", f'"$@" {redirection}', "sh"])
    assert done.stdout == tandem("run", tiny, *EXACT, stdin=b"a").stdout


def test_a_slow_pipe_is_waited_for_with_a_note(tiny):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([TANDEM, "run", tiny, *EXACT, "-p", "b"], text=True, **pipes) as run:
        assert "< /dev/null" in run.stderr.readline()
        late, _ = run.communicate("a\n")
    assert parse(late) == parse(tandem("run", tiny, *EXACT, "-p", "a\n\nb").stdout)
