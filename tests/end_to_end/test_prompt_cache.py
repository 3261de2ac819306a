"""--prompt-cache: what survives a restart, what must not, and what can go wrong with the folder.

On the CPU a reply's log-probabilities are the same bit for bit however its prompt was cut, so the
reference is a run without the cache. tests/disk/ has the same with threads, pools and devices.
"""

import json
import os
import random
import resource
import shutil
import signal
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from agreement import F32_TOLERANCE
from families import Member
from harness import CUDA, OPENCL, TANDEM, VULKAN, batch, data, jsonl, parse, refusal, tandem
from serving import COMPLETIONS, Server, until
from specimens import SPECIMENS, Specimen
from test_expert_cache import plan, squeezed, write_skewed
from tiny import Tiny

ON_CPU = ["--device", "cpu", "--threads", 1]
PAGE_FILE_BYTES = 8192  # of `model`, in whole blocks


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Tiny(max_position_embeddings=4096).write_folder(tmp_path_factory.mktemp("m") / "model")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "prompts"


def text(length, seed=1):
    rng = random.Random(seed)
    return [rng.randrange(3, 259) for _ in range(length)]


def line(prompt, max_tokens=4):
    return {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "logprobs": 5}


def run(model, prompt, *flags, max_tokens=4):
    """One process. Gives the reply's bits, the tokens that it reused, and the cache's counts."""
    flags = flags if "--device" in flags else (*ON_CPU, *flags)
    (result,), stats = batch(model, [line(prompt, max_tokens)], *flags)
    return result["logprobs"], stats["reused_prompt_tokens"], stats["prompt_cache"]


def complete(server, prompt, headers=None, **options):
    body = {**line(prompt), "temperature": 0, **options}
    reply = server.ask(COMPLETIONS, body, headers).json()
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def entries(folder):
    """From the start of a text to its end."""
    return sorted(folder.glob("tandem-prompts/*.kv"), key=lambda path: -path.stat().st_mtime_ns)


def wait_until_written(server):
    until(lambda: server.metric("prompt_cache_unwritten_prefixes") == 0, "the writer")


def test_a_restart_keeps_the_prompt_and_its_reply(model, folder):
    prompt, flags = text(2000), ["--prompt-cache", folder]
    cold, reused, _ = run(model, prompt, *flags, max_tokens=40)
    assert (reused, len(entries(folder))) == (0, (2000 + 39) // 16)
    warm, reused, counts = run(model, prompt, *flags, max_tokens=40)
    assert (warm, reused) == (cold, 1984)
    assert (counts["read_tokens"], counts["read_bytes"]) == (1984, 124 * 4096)
    assert counts["written_bytes"] == counts["damaged_entries"] == counts["failed_writes"] == 0

    reply = batch(model, [line(prompt, 40)], *ON_CPU)[0][0]["tokens"]
    for other, expected in [(prompt + reply + text(9), 2032), (prompt[:1000] + text(50, 2), 992)]:
        assert run(model, other, *flags)[:2] == (run(model, other)[0], expected)


@pytest.mark.parametrize("name", SPECIMENS)
def test_every_family(tmp_path, folder, name):
    """A recurrent one resumes at the snapshot before the end of its prompt."""
    specimen = Specimen(name, max_position_embeddings=4096)
    is_recurrent = name.startswith(("qwen3", "lfm2"))
    model = specimen.write_folder(tmp_path / "model")
    cold, warm = (run(model, text(300), "--prompt-cache", folder)[:2] for _ in range(2))
    assert (cold[1], warm) == (0, (cold[0], 256 if is_recurrent else 288))


def test_a_state_of_several_entries(tmp_path, folder):
    wide = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_value_heads": 32}
    specimen = Specimen("qwen35", max_position_embeddings=4096, **wide)
    model = specimen.write_folder(tmp_path / "model")
    cold, warm = (run(model, text(200), "--prompt-cache", folder) for _ in range(2))
    assert warm[:2] == (cold[0], 160)
    assert warm[2]["read_bytes"] > 6 << 20
    assert max(path.stat().st_size for path in entries(folder)) < 4 << 20


def test_a_draft_head_goes_on_from_disk(tmp_path, folder):
    specimen = Specimen("qwen35", max_position_embeddings=4096).with_draft_layer()
    model, flags = specimen.write_folder(tmp_path / "model"), ["--prompt-cache", folder]
    cold, warm = (run(model, text(300), *flags, "--draft", "mtp", max_tokens=9) for _ in range(2))
    assert warm[:2] == (cold[0], 256)


def test_short_pages_are_not_taken_for_long_ones(tmp_path, folder):
    phi, flags = Member("phi4").write_folder(tmp_path / "model"), ["--prompt-cache", folder]
    for length, reused in [(36, 0), (70, 0), (70, 64), (36, 32)]:
        assert run(phi, text(length), *flags)[:2] == (run(phi, text(length))[0], reused)


def from_disk_and_memory(model, folder, prompt, *flags):
    """A GPU's bits depend on the size of a step, so the reference is the same prefix in memory."""
    flags = [*flags, "--draft", "none", "--max-running", 1, "--prompt-cache", folder]
    (_, again), stats = batch(model, [line(prompt)] * 2, *flags)
    bits, reused, counts = run(model, prompt, *flags)
    assert reused == counts["read_tokens"] == stats["reused_prompt_tokens"] > 0
    return bits, again["logprobs"]


@pytest.mark.parametrize("device", [VULKAN, OPENCL, CUDA])
def test_every_device(tmp_path, device):
    model = Specimen("qwen35").write_folder(tmp_path / "model")
    read, kept = from_disk_and_memory(model, tmp_path / "prompts", text(70), *device)
    assert read == kept


@pytest.mark.cuda
def test_layers_on_a_gpu_and_the_cpu(babbler, tmp_path):
    flags = ["--device", "cuda", "--device-memory", "1M", "--max-running", 1, "--draft", "none"]
    assert all(device["layers"] for device in plan(babbler, *flags)["devices"])
    read, kept = from_disk_and_memory(babbler, tmp_path / "prompts", text(40), *flags)
    assert read == kept


@pytest.mark.cuda
def test_a_pool_that_is_lent_to_the_expert_cache(tmp_path):
    write_skewed(tmp_path / "model")
    flags = ["--device", "cuda", "--max-running", 1, "--draft", "none", "--device-kv-tokens", 256]
    flags, _ = squeezed(tmp_path / "model", *flags)
    read, kept = from_disk_and_memory(tmp_path / "model", tmp_path / "prompts", text(70), *flags)
    assert np.allclose(read, kept, rtol=0, atol=F32_TOLERANCE)  # other experts may be on the GPU


def test_it_is_off_by_default(model, folder, tmp_path):
    run(model, text(100))
    assert not list(tmp_path.rglob("*.kv"))
    assert run(model, text(100))[1] == 0


def test_whatever_changes_the_bits_is_in_the_key(tmp_path, folder):
    tiny = Tiny(hidden_size=64, intermediate_size=64, head_dim=32)
    model, flags = tiny.write_folder(tmp_path / "model"), ["--prompt-cache", folder]
    for change in [[], ["--kv-type", "q8_0"], ["--quantize", "q8_0"], ["--quantize", "q4_0"]]:
        assert [run(model, text(40), *flags, *change)[1] for _ in range(2)] == [0, 32]

    copy = shutil.copytree(model, tmp_path / "copy")
    assert run(copy, text(40), *flags, "--threads", 2)[1] == 32
    (copy / "config.json").write_text(json.dumps({**tiny.config, "rope_theta": 500}))
    assert run(copy, text(40), *flags)[1] == 0


def test_weights_are_hashed_once_and_a_fine_tune_is_not_its_base(tmp_path, folder):
    """One weight changes in place, between the samples, and the file keeps its size and time."""
    model = Tiny(intermediate_size=2048).write_folder(tmp_path / "model")
    (weights,), flags = model.glob("*.safetensors"), ["--prompt-cache", folder]
    time.sleep(3.1)  # a file that has only just been written is hashed at every start
    run(model, text(40), *flags)
    (memo,) = (tmp_path / "home" / "tandem" / "weights").iterdir()
    stored = memo.stat().st_ino
    assert (run(model, text(40), *flags)[1], memo.stat().st_ino) == (32, stored)

    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(before.st_size // 64 * 32 + 8192)
        file.write(bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(model, text(40), *flags)[1] == 0


def test_only_its_owner_reads_it_and_salts_keep_clients_apart(model, folder):
    flags, key = ["--prompt-cache", folder], "a-secret-key"
    signed, env = {"Authorization": f"Bearer {key}"}, {"TANDEM_API_KEY": key}
    umask = os.umask(0)
    try:
        with Server(model, *flags, env=env) as server:
            complete(server, text(40), signed, cache_salt="one-tenant")
    finally:
        os.umask(umask)
    for path in [folder, *folder.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or not any(s in path.read_bytes() for s in (b"secret", b"tenant"))

    (folder / "tandem-prompts").chmod(0o755)
    with Server(model, *flags, env=env) as server:
        salts = [{}, {"cache_salt": "another"}, {"cache_salt": "one-tenant"}]
        assert [complete(server, text(40), signed, **salt)[1] for salt in salts] == [0, 0, 32]
    assert stat.S_IMODE((folder / "tandem-prompts").stat().st_mode) == 0o700


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "magic": lambda path, _: flip(path, 0),
    "version": lambda path, _: flip(path, 8),
    "tag": lambda path, _: flip(path, 20),
    "first byte": lambda path, _: flip(path, 32),
    "last byte": lambda path, _: flip(path, -1),
    "cut short": lambda path, _: os.truncate(path, 4000),
    "empty": lambda path, _: os.truncate(path, 0),
    "longer": lambda path, _: os.truncate(path, 5000),
    "another page": lambda path, other: shutil.copy(other, path),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_dropped_and_written_again(model, folder, kind):
    flags = ["--prompt-cache", folder]
    cold = run(model, text(100), *flags)[0]
    pages = entries(folder)
    intact = [path.read_bytes() for path in pages]
    for path in pages[2:]:
        DAMAGE[kind](path, pages[0])
    bits, reused, counts = run(model, text(100), *flags)
    assert (bits, reused, counts["damaged_entries"]) == (cold, 32, 1)
    assert [path.read_bytes() for path in pages] == intact


@pytest.mark.parametrize("name", ["qwen35", "gemma4-small"])
def test_a_snapshot_with_flipped_bytes_is_not_used(tmp_path, folder, name):
    model, flags = Specimen(name).write_folder(tmp_path / "model"), ["--prompt-cache", folder]
    cold = run(model, text(70), *flags, max_tokens=1)[0]
    for path in entries(folder):
        flip(path, -1)
        bits, reused, counts = run(model, text(70), *flags, max_tokens=1)
        assert (bits, reused == 0) == (cold, counts["damaged_entries"] == 1)
    assert run(model, text(70), *flags, max_tokens=1)[1] > 0


def limited_run(model, prompt, folder, file_bytes):
    """No file can grow past that size, so a write stops halfway as it does on a full disk."""
    lines = folder.with_name("lines.jsonl")
    lines.write_bytes(jsonl([line(prompt, 200)]))
    command = [TANDEM, "run", model, "--input", lines, "--prompt-cache", folder]
    done = subprocess.run(
        [*map(str, command + ON_CPU)],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes)),
    )
    assert done.returncode == 0, done.stderr
    return parse(done.stdout.decode())[0]["logprobs"]


def test_a_full_disk_changes_no_reply(model, folder):
    flags = ["--prompt-cache", folder]
    second = text(100) + text(100, 2)
    run(model, text(100), *flags)
    held, cold = entries(folder), run(model, second, max_tokens=200)[0]
    for file_bytes in (2000, 100):
        assert limited_run(model, second, folder, file_bytes) == cold
        assert set(folder.glob("*/*")) == {*held, folder / "tandem-prompts" / "tandem-ledger"}
    assert run(model, second, *flags, max_tokens=200)[:2] == (cold, 96)


def test_a_server_counts_failed_writes_and_recovers(model, folder):
    with Server(model, "--prompt-cache", folder, "--quiet") as server:
        limit = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (2000, -1))
        complete(server, text(100))
        wait_until_written(server)
        assert server.metric("prompt_cache_failed_writes_total") > 0 == len(entries(folder))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limit)
        shutil.rmtree(folder)
        complete(server, text(100, 2))
        wait_until_written(server)
        assert server.metric("prompt_cache_written_bytes_total") == 6 * 4096
        assert server.metric("prompt_cache_held_bytes") == 6 * PAGE_FILE_BYTES


def is_caught_writing(server, folder, prompt):
    """Stops the server again and again, and leaves it stopped if it has a file half made."""
    unfinished, pid = folder / "tandem-prompts" / "tandem-writing", server.process.pid
    enough = len(entries(folder)) + len(prompt) // 16
    with server.send(COMPLETIONS, line(prompt, 1)):
        while len(os.listdir(unfinished.parent)) <= enough:
            os.kill(pid, signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
            if unfinished.exists():
                return True
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.001)
    return False


def test_a_kill_while_writing_changes_no_reply(model, folder):
    flags = ["--prompt-cache", folder]
    with Server(model, *flags, "--threads", 1, status=-signal.SIGKILL) as server:
        prompts = (text(1000, seed) for seed in range(1000))
        prompt = next(p for p in prompts if is_caught_writing(server, folder, p))
        server.process.kill()
    cold = run(model, prompt)[0]
    bits, reused, counts = run(model, prompt, *flags)
    assert (bits, counts["damaged_entries"], counts["failed_writes"]) == (cold, 0, 0)
    assert reused < 992
    assert not (folder / "tandem-prompts" / "tandem-writing").exists()
    assert run(model, prompt, *flags)[:2] == (cold, 992)


def held_bytes(folder):
    return sum(-(-path.stat().st_size // 4096) * 4096 for path in entries(folder))


def test_two_servers_share_a_folder_and_its_size(model, folder):
    """The folder has room for half of the texts, so each server evicts what the other reads."""
    size, prompts = 60 * PAGE_FILE_BYTES, [text(40) + text(160, seed) for seed in range(12)]
    flags = ["--prompt-cache", folder, "--prompt-cache-size", size, "--device-kv-tokens", 512]
    with Server(model, "--threads", 1) as alone:
        expected = [complete(alone, prompt)[0] for prompt in prompts]
    with Server(model, *flags, "--threads", 1) as one, Server(model, *flags, "--threads", 1) as two:
        asked = random.Random(1).choices(range(len(prompts)), k=80)
        with ThreadPoolExecutor(4) as clients:
            replies = clients.map(complete, [one, two] * 40, [prompts[i] for i in asked])
            assert [choices for choices, _ in replies] == [expected[i] for i in asked]
        for server in (one, two):
            wait_until_written(server)
            assert server.metric("prompt_cache_damaged_entries_total") == 0
        assert size / 2 < held_bytes(folder) <= size

        fresh = complete(one, text(200, 99))[0]
        wait_until_written(one)
        assert complete(two, text(200, 99)) == (fresh, 192)


def test_the_least_recently_used_go_and_nobody_elses_files(model, folder):
    own = folder / "tandem-prompts"
    others = [folder / ("0" * 64 + ".kv"), own / "notes.kv", own / ("1" * 64), own / "a" / "b"]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(500_000))
        os.utime(path, (0, 0))

    def reused(prompt, pages=25):
        flags = ["--prompt-cache", folder, "--prompt-cache-size", pages * PAGE_FILE_BYTES]
        return run(model, prompt, *flags)[1]

    a, b, c = (text(165, seed) for seed in range(3))
    assert list(map(reused, [a, b, a, c, a, c])) == [0, 0, 160, 0, 160, 160]
    assert 0 < reused(b) < 160  # it has lost its end
    assert [reused(text(900, 5)), reused(text(900, 5))] == [0, 25 * 16]
    assert reused(text(10), pages=10) == 0
    assert reused(text(900, 5), pages=10) == 9 * 16
    assert [path.stat().st_size for path in others] == [500_000] * len(others)


def test_models_of_one_server_share_the_folder_and_outlive_an_unload(model, tiny, folder):
    flags = ["--prompt-cache", folder, "--idle-unload", "100ms", "--threads", 1]
    with Server(model, tiny, *flags) as server:
        names = [entry["id"] for entry in server.ask("/v1/models").json()["data"]]
        cold = [complete(server, text(100), model=name) for name in names]
        for name in names:
            until(lambda name=name: server.metric(f'model_loaded{{model="{name}"}}') == 0)
        warm = [complete(server, text(100), model=name) for name in names]
    assert [reused for _, reused in cold] == [0, 0]
    assert warm == [(choices, 96) for choices, _ in cold]


def test_bad_flags(model, tmp_path):
    command = ["run", model, "-p", "a", *ON_CPU]
    (tmp_path / "file").write_text("mine")
    message = refusal(*command, "--prompt-cache", tmp_path / "file")
    assert "Not a directory; set --prompt-cache to a folder" in message
    assert (tmp_path / "file").read_text() == "mine"
    assert "--prompt-cache is empty" in refusal(*command, "--prompt-cache", "", status=2)
    assert "set --prompt-cache" in refusal(*command, "--prompt-cache-size", "1G", status=2)
    assert "a size such as" in refusal(*command, "--prompt-cache-size", "0", status=2)


@pytest.mark.slow
def test_smollm_after_a_restart(smollm, folder):
    """tools/bench/prompt_cache.py times the same."""
    book = data("text/war-and-peace-opening.txt").read_text()[:20_000].encode()
    prompt = list(map(int, tandem("tokenize", smollm, stdin=book).stdout.split()))[:2000]
    flags = ["--device", "cpu", "--prompt-cache", folder]
    cold, warm = (run(smollm, prompt, *flags)[:2] for _ in range(2))
    assert (len(prompt), cold[1], warm) == (2000, 0, (cold[0], 1984))
