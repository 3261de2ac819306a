"""`run --output`: results as they finish, resuming, refusals, progress and memory."""

import contextlib
import json
import random
import shutil
import signal
import subprocess

import pytest
from harness import IS_SANITIZED, TANDEM, jsonl, parse, refusal, tandem
from serving import until
from terminal import Terminal
from tiny import Tiny

SLOW = {"custom_id": "slow", "prompt": "b", "ignore_eos": True}
ENDLESS = ["--context", 1000000]


def requests(count):
    return [
        {"custom_id": f"r{i}", "prompt": [1, 3 + i % 50], "max_tokens": 1 + i % 2}
        for i in range(count)
    ]


class Batch:
    def __init__(self, model, folder, lines, *flags):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.input.write_bytes(jsonl(lines))
        sampling = ["--seed", 1, "--temperature", 1.5]
        self.to_stdout = ["run", model, "--device", "cpu", *sampling, "--input", self.input, *flags]
        self.args = [*self.to_stdout, "--output", self.output]

    @contextlib.contextmanager
    def running(self):
        command = [TANDEM, *map(str, self.args)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def count(self):
        return self.output.read_bytes().count(b"\n") if self.output.exists() else 0

    def results(self):
        results = sorted(parse(self.output.read_text()), key=lambda result: result["index"])
        assert all(result.pop("fingerprint").startswith("1-") for result in results)
        return results

    def wanted(self, status=0):
        return parse(tandem(*self.to_stdout, status=status).stdout)

    def resume(self, status=0):
        """Gives how many requests it ran."""
        return json.loads(tandem(*self.args, "--stats", "-", status=status).stdout)["requests"]

    def refusal(self, *flags):
        before = self.output.read_bytes()
        message = refusal(*self.args, *flags)
        assert self.output.read_bytes() == before
        assert str(self.output) in message
        return message


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_results_do_not_wait_for_a_slow_line(tiny, tmp_path, number):
    batch = Batch(tiny, tmp_path, [SLOW, *requests(5)], *ENDLESS)
    with batch.running() as process:
        until(lambda: batch.count() == 5)
        process.send_signal(number)
        assert process.wait() == (1 if number == signal.SIGTERM else -number)
    assert [result["custom_id"] for result in batch.results()] == [f"r{i}" for i in range(5)]

    batch = Batch(tiny, tmp_path, [SLOW, *requests(5)], "--context", 30)
    assert batch.resume() == 1
    assert batch.results() == batch.wanted()
    assert batch.resume() == 0


def test_kills_leave_one_right_line_a_request(tiny, tmp_path):
    batch = Batch(tiny, tmp_path, requests(4000))
    for goal in sorted(random.Random(1).sample(range(1, 3000), 5)):
        with batch.running():
            until(lambda goal=goal: batch.count() >= goal)
    batch.resume()
    assert batch.results() == batch.wanted()


def test_a_cut_at_any_place_is_mended(tiny, tmp_path):
    batch = Batch(tiny, tmp_path, requests(3))
    batch.resume()
    whole, wanted = batch.output.read_bytes(), batch.wanted()
    second = whole.index(b"\n") + 1
    cuts = [(whole[:at], 3) for at in (1, 11, 15, 40, second - 2)]
    cuts += [(whole[:at], 2) for at in (second - 1, second, second + 5, second + 70)]
    for content, missing in [*cuts, (whole[: second + 3] + b"\0" * 99, 2)]:
        batch.output.write_bytes(content)
        assert batch.resume() == missing
        assert batch.results() == wanted


def test_a_full_disk_loses_nothing(tiny, tmp_path):
    batch = Batch(tiny, tmp_path, requests(100))
    message = refusal(*batch.args, wrapper=["prlimit", "--fsize=5000"])
    assert f"cannot write {batch.output}: File too large" in message
    kept = len(batch.results())
    assert 0 < kept < 100
    assert batch.resume() == 100 - kept
    assert batch.results() == batch.wanted()


def test_another_batch_is_refused(tiny, tmp_path):
    lines = requests(4)
    Batch(tiny, tmp_path, lines).resume()
    for other in (lines[:3], lines[::-1], [*lines[:3], {**lines[3], "prompt": "x"}]):
        assert "another input" in Batch(tiny, tmp_path, other).refusal()

    batch = Batch(tiny, tmp_path, lines)
    changes = ["--stop x", "--top-k 3", "--top-k 0", "--kv-type q8_0", "--chat-template chatml"]
    for flags in map(str.split, changes):
        assert "other sampling or template flags" in batch.refusal(*flags)
    tuned = Tiny()
    for name in tuned.weights:
        tuned.weights[name] *= 2
    assert (
        "another model" in Batch(tuned.write_gguf(tmp_path / tiny.name), tmp_path, lines).refusal()
    )

    whole = batch.output.read_bytes()
    for content, cause in [
        (whole * 2, "line 5 is a second result"),
        (whole + b"a note", "line 5 is not a result"),
        (whole.replace(b'"1-', b'"2-'), "a newer Tandem"),
    ]:
        batch.output.write_bytes(content)
        assert cause in batch.refusal()


def test_a_folder_with_other_settings_is_another_model(tmp_path):
    folder = Tiny().write_folder(tmp_path / "model")
    batch = Batch(folder, tmp_path, requests(2))
    batch.resume()
    (folder / "generation_config.json").write_text('{"temperature": 0.5}')
    assert "another model" in batch.refusal()


def test_the_same_batch_goes_on_elsewhere(tiny, tmp_path):
    Batch(tiny, tmp_path, requests(3)).resume()
    batch = Batch(shutil.copy(tiny, tmp_path / "moved.gguf"), tmp_path, requests(5), "--threads", 1)
    batch.input.write_bytes(batch.input.read_text().replace("\n", "\r\n\r\n").encode("utf-16"))
    assert batch.resume() == 2
    assert batch.results() == batch.wanted()


def test_a_bad_line_is_a_result_until_it_is_deleted(tiny, tmp_path):
    batch = Batch(tiny, tmp_path, [{"prompt": 5}, *requests(2)])
    assert [batch.resume(status=1), batch.resume(status=1)] == [2, 0]
    assert batch.results() == batch.wanted(status=1)

    good = [result for result in parse(batch.output.read_text()) if "error" not in result]
    batch.output.write_bytes(jsonl(good))
    batch = Batch(tiny, tmp_path, [{"prompt": "5", "max_tokens": 1}, *requests(2)])
    assert batch.resume() == 1
    assert batch.results() == batch.wanted()


def test_two_runs_cannot_share_an_output(tiny, tmp_path):
    batch = Batch(tiny, tmp_path, [SLOW, *requests(1)], *ENDLESS, "--threads", 1)
    with batch.running():
        until(batch.count)
        assert "another run is writing" in batch.refusal()


def test_a_terminal_shows_progress(tiny, tmp_path):
    batch = Batch(tiny, tmp_path, [SLOW, *requests(3)], *ENDLESS)
    with Terminal(*batch.args) as terminal:
        terminal.read_until("3 of 4 done (75%), ")
        rates = terminal.read_until(" left")
        assert "requests/s" in rates
        assert "tokens/s, 0:" in rates
        terminal.press("\x03")
        terminal.read_until("\r\x1b[Ktandem: interrupted; 3 of 4 requests finished")
        assert terminal.wait() == 1


def test_a_long_input_in_utf16_is_read_whole(tiny, tmp_path):
    # Its characters of four bytes lie across the blocks in which it is converted.
    ids = ["x" * i + "\U0001f600" * 20000 for i in range(3)]
    lines = [{"custom_id": id_, "prompt": "a", "max_tokens": 1} for id_ in ids]
    text = "\n".join(json.dumps(line, ensure_ascii=False) for line in lines).encode("utf-16")
    done = tandem("run", tiny, "--input", "-", stdin=text, env={"TMPDIR": str(tmp_path / "none")})
    assert [result["custom_id"] for result in parse(done.stdout)] == ids
    assert "save it as UTF-8" in refusal("run", tiny, "--input", "-", stdin=text[:-1])


@pytest.mark.skipif(IS_SANITIZED, reason="sanitizers hold on to freed memory")
@pytest.mark.parametrize("is_piped", [False, True])
def test_memory_does_not_grow_with_the_file(tiny, tmp_path, is_piped):
    def peak_bytes(count):
        lines = [{**line, "metadata": "x" * 10000} for line in requests(count)]
        batch = Batch(tiny, tmp_path, lines, "--device-kv-tokens", 2048)
        args = [("-" if is_piped and arg == batch.input else arg) for arg in batch.args]
        text = batch.input.read_bytes() if is_piped else b""
        done = tandem(*args, stdin=text, wrapper=["/usr/bin/time", "-f", "%M"])
        assert batch.count() == count
        return int(done.stderr.split()[-1]) * 1024

    small = peak_bytes(1000)
    assert peak_bytes(4000) < small + 5e6  # the file has grown by 30 MB
