"""What a box that nobody visits meets: full disks, kills, shared caches and hard budgets."""

import functools
import os
import re
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, IS_SANITIZED, STAND_IN, TANDEM, jsonl, refusal, tandem
from scripted import write_scripted


@pytest.fixture
def start(tiny, tmp_path):
    """A start on a GPU writes a self-test's verdict and a profile; on Vulkan, kernels too."""
    usual = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    env = {"MESA_SHADER_CACHE_DIR": usual, **os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    command = [TANDEM, "run", tiny, "-p", "abc", "--max-tokens", "8", "--device"]

    def run(file_bytes=resource.RLIM_INFINITY, at_the_limit=signal.SIG_IGN, gpu="vulkan", **more):
        def limit():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
            signal.signal(signal.SIGXFSZ, at_the_limit)

        is_limited = file_bytes != resource.RLIM_INFINITY
        return subprocess.run(
            [*command, gpu],
            env=env | more,
            capture_output=True,
            preexec_fn=limit if is_limited else None,
        )

    return run


def cached(tmp_path):
    return sorted(path for path in (tmp_path / "cache" / "tandem").rglob("*") if path.is_file())


@pytest.mark.cuda
def test_a_full_disk_or_a_kill_while_writing_breaks_no_later_start(start, tmp_path):
    """SIGXFSZ ends a process in the middle of a write, with no more cleaning up than SIGKILL.
    Not on Vulkan: newer lavapipe keeps its memory in a file, which the limit would also stop."""
    start = functools.partial(start, gpu="cuda", **STAND_IN)
    full = start(10)
    assert (full.returncode, cached(tmp_path)) == (0, [])
    assert start(10, signal.SIG_DFL).returncode == -signal.SIGXFSZ
    assert [path.suffix for path in cached(tmp_path)] == [".tmp"]
    after = start()
    assert (after.returncode, after.stdout, after.stderr) == (0, full.stdout, b"")
    assert len(cached(tmp_path)) > 2


@pytest.mark.vulkan
def test_processes_share_the_caches(start, tmp_path):
    with ThreadPoolExecutor(3) as crowd:
        runs = list(crowd.map(lambda _: start(), range(3)))
    profiles = {path: path.stat().st_ino for path in cached(tmp_path) if path.suffix == ".json"}
    runs.append(start())
    assert {(run.returncode, run.stdout, run.stderr) for run in runs} == {
        (0, runs[0].stdout, runs[-1].stderr)
    }
    assert profiles
    assert profiles == {path: path.stat().st_ino for path in profiles}
    assert ".tmp" not in {path.suffix for path in cached(tmp_path)}


@pytest.mark.vulkan
def test_a_home_that_cannot_be_written(start):
    done = start(HOME="/proc/self/nowhere", XDG_CACHE_HOME="")
    assert (done.returncode, done.stdout) == (0, start().stdout)


def test_every_allocation_may_fail_with_a_folder(tmp_path):
    folder = write_scripted(tmp_path, ["one", "two"])
    subprocess.run([BUILD / "tests" / "faults_allocation_test", folder], check=True)


@pytest.mark.slow
@pytest.mark.skipif(IS_SANITIZED, reason="sanitizers take memory of their own")
def test_the_whole_process_stays_within_the_host_budget(smollm):
    """At the least budget that will do, with the pool full and logits on the host."""
    flags = [
        "run",
        smollm,
        "--input",
        "-",
        "--device",
        "cpu",
        "--quantize",
        "q8_0",
        "--host-memory",
    ]
    requests = jsonl({"prompt": [9 + n] * 200, "max_tokens": 2, "logprobs": 1} for n in range(24))
    least = re.search(r"about (.*) MiB is needed", refusal(*flags, "1M", stdin=requests))[1]
    for mebibytes in (float(least) + 8, 256):
        done = tandem(
            *flags, f"{mebibytes}M", stdin=requests, wrapper=["/usr/bin/time", "-f", "%M"]
        )
        assert 0.8 * mebibytes < int(done.stderr.split()[-1]) / 1024 <= mebibytes
