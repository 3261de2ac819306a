"""`tandem run` as a chat. What a reply should be comes from a batch with the same messages."""

import json
import re
import signal
import subprocess
import termios
import textwrap
from pathlib import Path
from typing import Any

import pytest
from conversations import message
from harness import ROOT, batch, parse, tandem
from scripted import pieces_of, write_scripted
from terminal import PROMPT, Terminal
from tiny import Tiny

CTRL_A, CTRL_C, CTRL_D, CTRL_W, UP, LEFT, RUBOUT = "\1", "\3", "\4", "\27", "\33[A", "\33[D", "\177"
CHATML = ["--chat-template", "chatml", "--device", "cpu"]

# Log-probabilities tell any two prompts apart.
EXACT = [*CHATML, "--max-tokens", 6, "--ignore-eos", "--logprobs", 1, "--json"]


def start(model: Path, *flags: Any, **options: Any) -> Terminal:
    terminal = Terminal("run", model, *flags, **options)
    terminal.read_until(PROMPT)
    return terminal


def reply_in(shown: str) -> dict[str, Any]:
    (line,) = (line for line in shown.split("\n") if line.startswith("{"))
    return {**json.loads(line), "index": 0}


def reply_to(terminal: Terminal, keys: str) -> dict[str, Any]:
    return reply_in(terminal.say(keys))


def expected(model: Path, *texts: str, system: str | None = None) -> dict[str, Any]:
    messages = [message("system", system)] if system else []
    messages += [message("assistant" if i % 2 else "user", text) for i, text in enumerate(texts)]
    return batch(model, [{"messages": messages}], *EXACT)[0][0]


def test_each_turn_sees_the_conversation(tiny: Path) -> None:
    with start(tiny, *EXACT, "--system", "Be a") as terminal:
        first = reply_to(terminal, "é a")
        assert first == expected(tiny, "é a", system="Be a")
        assert terminal.say("  ") == ""
        assert reply_to(terminal, "b") == expected(tiny, "é a", first["text"], "b", system="Be a")
        terminal.say("/clear")
        assert reply_to(terminal, "/a/b") == expected(tiny, "/a/b", system="Be a")
        assert "/exit" in terminal.say("/help")
        assert "no command" in terminal.say("/hlep")
        terminal.say("/clear")
        terminal.say("/system  Be b")
        assert reply_to(terminal, "a") == expected(tiny, "a", system="Be b")
        terminal.press("/exit\r")
        assert terminal.wait() == 0


def test_reasoning_is_dimmed_and_kept_apart(tmp_path: Path) -> None:
    marks = ["<think>", "</think>"]
    model = write_scripted(tmp_path / "model", [marks[0], "Hm.", marks[1], "Yes."], marks)
    template = tmp_path / "checking.jinja"
    template.write_text(
        "{% if messages[0].content == 'a' and messages[2] %}"
        "{{ raise_exception(messages[1].reasoning_content + '/' + messages[1].content) }}"
        "{% endif %}{{ messages[0].content }}"
    )
    with start(model, "--chat-template", template, "--temperature", 0, NO_COLOR="") as terminal:
        assert terminal.say("a").startswith("\33[2mHm.\33[0m\n\nYes.\n\n\33[2m5 tokens, ")
        assert 'raised "Hm./Yes."' in terminal.say("b")
    once = tandem("run", model, "--chat-template", template, "-p", "a")
    assert (once.stdout, once.stderr.endswith("Hm.\n\n")) == ("Yes.\n", True)


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (f"b東😀{RUBOUT}d{LEFT}c{CTRL_A}a", "ab東cd"),
        (f"one two{CTRL_W}\tthree", "one \tthree"),
        (f"{UP}{UP}!", "/system!"),
        ("a\\\rb", "a\nb"),
        ("<\33[200~a\r\n\r\n\tb\rc\n\33[201~>", "<a\n\n\tb\nc\n>"),
        ("a\udcffb", "a\ufffdb"),
    ],
    ids=["editing", "words", "history", "continued", "pasted", "not UTF-8"],
)
def test_keys(tiny: Path, keys: str, text: str) -> None:
    with start(tiny, *EXACT) as terminal:
        terminal.say("/system")
        terminal.say("/clear")
        assert reply_to(terminal, keys) == expected(tiny, text)


def test_ctrl_c_stops_a_reply_and_keeps_it(tiny: Path, tmp_path: Path) -> None:
    template = tmp_path / "telling.jinja"
    template.write_text(
        "{{ raise_exception(messages | join('|', 'role') ~ messages[1].content[:3]) "
        "if messages[1] }}{{ messages[0].content }}"
    )
    flags = ["--chat-template", template, "--ignore-eos", "--context", 10**6, "--device", "cpu"]
    with start(tiny, *flags) as terminal:
        terminal.press("a\r")
        terminal.read_until("\x1b[?2004l")
        terminal.read_until("\ufffd")  # most of this model's tokens are bytes
        terminal.press(CTRL_C)
        terminal.read_until(PROMPT)
        assert 'raised "user|assistant|user' in terminal.say("b")
        terminal.say("/clear")
        terminal.press("a\r")
        terminal.read_until("\ufffd")
        terminal.press(CTRL_C)
        terminal.read_until(PROMPT)
        terminal.press(CTRL_D)
        assert terminal.wait() == 0


def test_ctrl_c_drops_a_line_and_twice_leaves(tiny: Path) -> None:
    with start(tiny, *EXACT) as terminal:
        terminal.press("wrong")
        terminal.read_until("wrong")
        terminal.press(CTRL_C)
        terminal.read_until(PROMPT)
        assert reply_to(terminal, "a") == expected(tiny, "a")
        terminal.press(CTRL_C)
        assert "Ctrl-C again" in terminal.read_until(PROMPT)
        terminal.press(CTRL_C)
        assert terminal.wait() == 0


def test_a_signal_restores_the_terminal_and_writes_the_statistics(
    tiny: Path, tmp_path: Path
) -> None:
    with start(tiny, *EXACT, "--stats", tmp_path / "stats.json") as terminal:
        terminal.say("a")
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.wait() == 1
    assert json.loads((tmp_path / "stats.json").read_text())["requests"] == 1


def test_a_full_context_forgets_the_oldest_turns(tiny: Path, tmp_path: Path) -> None:
    with start(tiny, *EXACT, "--system", "S", "--context", 250) as terminal:
        first = reply_to(terminal, "a")
        assert "the context of 250 must also hold" in terminal.say("b" * 250)
        second = reply_to(terminal, "b")
        assert second == expected(tiny, "a", first["text"], "b", system="S")
        shown = terminal.say("c" * 60)
        assert "the oldest 4 messages are forgotten" in shown
        assert reply_in(shown) == expected(tiny, "c" * 60, system="S")
        assert "saved 7 messages" in terminal.say(f"/save {tmp_path}/all.json")


def test_a_reply_that_fills_the_context_does_not_end_the_chat(tiny: Path) -> None:
    with start(tiny, *CHATML, "--ignore-eos", "--device-kv-tokens", 208, NO_COLOR="1") as terminal:
        shown = terminal.say("a") + terminal.say("b")
        assert shown.count("the reply ended where the context is full") == 2
        assert "messages are forgotten" in shown
        assert [c for c in shown if c < " " and c not in "\n\t" or "\x7f" <= c <= "\x9f"] == []


def test_without_a_template_messages_are_continued(babbler: Path) -> None:
    flags = ["--max-tokens", 12, "--device", "cpu"]
    (want,), _ = batch(babbler, [{"prompt": "Once upon a time"}], *flags)
    with start(babbler, *flags) as terminal:
        for _ in range(2):
            assert terminal.say("Once upon a time").startswith(want["text"] + "\n")


def test_kv_is_kept_between_turns(babbler: Path, tmp_path: Path) -> None:
    template, stats = tmp_path / "story.jinja", tmp_path / "stats.json"
    template.write_text("{{ messages | join(attribute='content') }}")
    flags = ["--chat-template", template, "--max-tokens", 20, "--json", "--device", "cpu"]
    turns = ["Once upon a time, there was a little girl named Lily. She loved", " Then", " And"]
    story, lengths = "", []
    with start(babbler, *flags, "--context", 512, "--stats", stats) as terminal:
        for turn in turns:
            reply = reply_to(terminal, turn)
            (fresh,), counts = batch(babbler, [{"prompt": story + turn}], *flags)
            assert reply == fresh
            lengths.append(counts["prompt_tokens"] + len(reply["tokens"]))
            story += turn + reply["text"]
        terminal.press(CTRL_D)
        assert terminal.wait() == 0
    # Whole pages of 16 are kept, and a reply's last token has no KV.
    kept = sum((length - 1) // 16 * 16 for length in lengths[:-1])
    assert json.loads(stats.read_text())["reused_prompt_tokens"] == kept > 0


def test_only_replies_go_to_a_pipe(tiny: Path) -> None:
    with start(tiny, *EXACT, stdout=subprocess.PIPE) as terminal:
        terminal.say("a")
        terminal.press(CTRL_D)
        assert terminal.wait() == 0
        assert parse(terminal.process.communicate()[0].decode()) == [expected(tiny, "a")]


def test_the_model_suggests_sampling_and_flags_and_set_override_it(tmp_path: Path) -> None:
    model = Path(Tiny().write_folder(tmp_path / "model"))
    suggested = {"temperature": 40, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.5}
    (model / "generation_config.json").write_text(json.dumps(suggested))
    changes = {
        "/set": suggested | {"top_k": 30},
        "/set --top-k default": suggested,
        "/set temperature=0 ": suggested | {"temperature": 0},
    }
    lines = [{"messages": [message("user", "a")], "seed": 7} | s for s in changes.values()]
    wanted = [reply | {"index": 0} for reply in batch(model, lines, *EXACT)[0]]
    assert len({str(reply["tokens"]) for reply in wanted}) == 3
    with start(model, *EXACT, "--seed", 7, "--top-k", 30) as terminal:
        assert "top_k takes a whole number" in terminal.say("/set top_k many")
        assert 'no setting "heat"' in terminal.say("/set heat 1")
        assert re.search(r"temperature +40 \(default\)\n +top_k +30\n", terminal.say("/set"))
        for command, want in zip(changes, wanted, strict=True):
            terminal.say(command)
            assert reply_to(terminal, "a") == want
            terminal.say("/clear")


def test_replies_wrap_at_words_but_not_in_code(tmp_path: Path) -> None:
    prose = "Lines break between words, where a naïve terminal would cut them right in two."
    code = "```c\nint a = 1, b = 2, c = 3, d = 4, e = 5;\n```"
    long_word, wide = "https://example.org/a/long/path", "東京" * 7
    script = f"{prose}\n{code}\nSee {long_word} or\n{wide}"
    model = write_scripted(tmp_path / "model", pieces_of(script))
    lines = [*textwrap.wrap(prose, 24), code, "See", f"{long_word} or", wide[:12], wide[12:]]
    with start(model, *CHATML) as terminal:
        termios.tcsetwinsize(terminal.far, (24, 24))
        reply, speed, _ = terminal.say("a").split("\n\n")
        assert reply == "\n".join(lines)
        tokens = len(pieces_of(script)) + 1
        assert re.search(rf"{tokens} tokens, [\d.]+ tokens/s; prompt of \d+ \(0 cached\)", speed)
    with start(model, *CHATML, stdout=subprocess.PIPE) as terminal:
        termios.tcsetwinsize(terminal.far, (24, 24))
        terminal.say("a")
        terminal.press(CTRL_D)
        assert terminal.process.communicate()[0].decode() == script + "\n\n"


def test_a_saved_conversation_goes_on_as_it_would_have(tiny: Path, tmp_path: Path) -> None:
    with start(tiny, *EXACT, "--system", "Be é", HOME=str(tmp_path)) as terminal:
        for command in ("/set temperature 30", f"/set seed {2**64 - 1}", "/save ~/my chat.json"):
            terminal.say(command)
        terminal.say("a")
        assert "saved 3 messages" in terminal.say("/save '~/my chat.json' ")
        want = reply_to(terminal, "b")
    path = tmp_path / "my chat.json"
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)
    text = path.read_text()
    with start(tiny, *EXACT) as terminal:
        for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
            path.write_bytes(saved)
            assert "> /system Be é\n> a\n" in terminal.say(f"/load {path}")
            assert reply_to(terminal, "b") == want


def test_version_1_loads_and_a_bad_file_loses_nothing(tiny: Path, tmp_path: Path) -> None:
    first = ROOT / "tests" / "released" / "chat-v1.json"
    good = json.loads(first.read_text())
    bad = {
        "bad JSON at line 1": "My notes",
        "not a conversation": json.dumps({"messages": good["messages"]}),
        "upgrade Tandem": json.dumps(good | {"version": 2}),
        'message 1 must have the role "user"': json.dumps(good | {"messages": [{}]}),
        "has no reply": json.dumps(good | {"messages": good["messages"][:2]}),
    }
    path = tmp_path / "file"
    with start(tiny, *EXACT) as terminal:
        terminal.say(f"/load {first}")
        for cause, text in bad.items():
            path.write_text(text)
            assert cause in terminal.say(f"/load {path}")
            assert "would overwrite" in terminal.say(f"/save {path}")
            assert path.read_text() == text
        path.write_text(json.dumps(good | {"settings": {"temperature": 50, "top_p": 2}}))
        assert "top_p takes a number from 0 to 1" in terminal.say(f"/load {path}")
        assert "No such file" in terminal.say(f"/save {tmp_path}/absent/chat.json")
        assert "name a file" in terminal.say("/save")
        assert reply_to(terminal, "b") == expected(tiny, "a", "é", "b", system="Be a")
