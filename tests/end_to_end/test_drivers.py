"""Drivers that are missing, old, full or failing, and the kernel caches."""

import json
import re

import pytest
from harness import GPUS, STAND_IN, refusal, tandem

ONE_TOKEN = ["-p", "Once upon a time", "--max-tokens", 1]
NO_DRIVERS = {
    "VK_ICD_FILENAMES": "/nonexistent",
    "VK_DRIVER_FILES": "/nonexistent",
    "OCL_ICD_VENDORS": "/nonexistent",
    "STANDIN_DEVICES": "0",
    **STAND_IN,
}


def on_the_cpu(model):
    text = tandem("run", model, *ONE_TOKEN, "--device", "cpu").stdout
    assert len(text) > 1
    return text


def listing(env):
    return json.loads(tandem("devices", "--json", env=env).stdout)


def test_without_any_driver_the_cpu_runs(babbler):
    done = tandem("run", babbler, *ONE_TOKEN, env=NO_DRIVERS)
    assert (done.stdout, done.stderr) == (on_the_cpu(babbler), "")
    found = listing(NO_DRIVERS)
    assert [device["id"] for device in found["devices"]] == ["cpu"]
    for gpu in GPUS:
        why = found["unavailable"][gpu]
        assert re.search("install|finds no GPU", why)
        message = refusal("run", babbler, *ONE_TOKEN, "--device", gpu, env=NO_DRIVERS)
        assert f"no {gpu} device: {why}; or use --device cpu" in message


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("setting", "why"),
    [
        ({"STANDIN_VERSION": "11080"}, "driver is older than CUDA 1"),
        ({"STANDIN_CAPABILITY": "61"}, "no code for Stand-in for sm_61"),
    ],
)
def test_an_old_driver_or_card_is_named(setting, why):
    assert why in listing({**STAND_IN, **setting})["unavailable"]["cuda"]


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("card", "code"), [(86, "sm_86"), (100, "compute_80"), (150, "compute_80")]
)
def test_a_card_gets_its_cubin_or_else_ptx(babbler, card, code):
    env = {**STAND_IN, "STANDIN_CAPABILITY": str(card), "STANDIN_DEVICES": "2"}
    cards = [device for device in listing(env)["devices"] if device["backend"] == "cuda"]
    assert [device["driver"].split()[-1] for device in cards] == [code, code]
    assert tandem("run", babbler, *ONE_TOKEN, "--device", "cuda:1", env=env).stdout == on_the_cpu(
        babbler
    )


def narrated(*args, cards, **env):
    done = tandem(*args, env={**STAND_IN, "STANDIN_NARRATE": "1", "STANDIN_DEVICES": cards, **env})
    return re.findall(r"^\((.*)\)$", done.stderr, re.M)


@pytest.mark.cuda
def test_a_start_creates_one_context_and_only_on_the_named_card(babbler, tmp_path):
    """Each takes a real driver a large part of a second, and hundreds of MiB of the card."""
    args = ["run", babbler, *ONE_TOKEN, "--device", "cuda:1"]
    assert narrated(*args, cards="3", XDG_CACHE_HOME=str(tmp_path), STANDIN_MEMORY_MIB="2048") == [
        "a context is created on card 1",
        "cuBLAS is loaded",
        "a context is destroyed on card 1",
    ]


@pytest.mark.cuda
def test_listing_visits_each_card_once_and_loads_no_blas():
    assert sorted(narrated("devices", cards="2")) == [
        f"a context is {what} on card {card}" for what in ("created", "destroyed") for card in "01"
    ]


@pytest.mark.cuda
def test_the_page_cache_is_free_on_a_card_that_shares_the_ram(babbler):
    env = {**STAND_IN, "STANDIN_INTEGRATED": "1", "STANDIN_MEMORY_MIB": "64"}
    [card] = [device for device in listing(env)["devices"] if device["backend"] == "cuda"]
    assert (card["kind"], card["free_bytes"]) == ("integrated", 64 << 20)
    done = tandem("run", babbler, *ONE_TOKEN, "--device", "cuda", env=env)
    assert done.stdout == on_the_cpu(babbler)


@pytest.mark.cuda
def test_a_drivers_release_is_part_of_its_description():
    """The caches' keys hold that, and releases may share their version of CUDA."""

    def description(folder):
        devices = listing({"LD_LIBRARY_PATH": STAND_IN["LD_LIBRARY_PATH"] + folder})["devices"]
        return next(device["driver"] for device in devices if device["backend"] == "cuda")

    assert description("") == description("") != description("/faulty")


@pytest.mark.cuda
@pytest.mark.parametrize(("code", "says"), [(2, "out of"), (700, "lost"), (1, "failed with")])
def test_any_cuda_call_may_fail(babbler, code, says):
    """The stand-in ends the process if that leaves an object behind or uses a freed one."""
    args = ["run", babbler, *ONE_TOKEN, "--device", "cuda"]
    tandem(*args, env=STAND_IN)  # fills the caches
    want, named, call = on_the_cpu(babbler), set(), 0
    while True:
        call += 7 if "cuStreamCreate" in named else 1
        env = {**STAND_IN, "STANDIN_FAIL_AT": str(call), "STANDIN_FAIL_WITH": str(code)}
        done = tandem(*args, env=env, status=None)
        failed = re.search(r"\(failing (cu[A-Za-z]+)", done.stderr)
        if not failed:
            break
        assert done.returncode == 1 or (done.returncode, done.stdout) == (0, want), done.stderr
        if done.returncode:
            assert re.search(f"cuda.*({failed[1]}.*{says}|was lost)", done.stderr), done.stderr
            named.add(failed[1])
    assert named >= {
        "cuDeviceGetCount",
        "cuModuleLoadData",
        "cuStreamCreate",
        "cuGraphAddKernelNode",
    }


@pytest.mark.opencl
def test_a_failed_build_gives_the_compilers_words(babbler, tmp_path):
    env = {"POCL_EXTRA_BUILD_FLAGS": "-Drun_kernel=1", "XDG_CACHE_HOME": str(tmp_path)}
    if "Portable Computing" not in tandem("devices").stdout:
        pytest.skip("only PoCL can be made to fail a build")
    done = tandem("run", babbler, *ONE_TOKEN, "--device", "opencl", env=env, status=1)
    assert re.search(r"opencl:0: building the kernel \w+: clBuildProgram .*error", done.stderr)


@pytest.mark.parametrize(
    "gpu", [pytest.param(gpu, marks=getattr(pytest.mark, gpu)) for gpu in ("vulkan", "opencl")]
)
def test_kernels_are_cached_and_a_damaged_cache_is_made_again(gpu, tmp_path):
    def run():
        args = ["conform", "--device", gpu, "--filter", "portable/merge"]
        tandem(*args, env={"XDG_CACHE_HOME": str(tmp_path)})
        [entry] = (tmp_path / "tandem" / gpu).iterdir()
        return entry, entry.stat()

    entry, first = run()
    assert run()[1].st_ino == first.st_ino
    entry.write_bytes(entry.read_bytes()[:-3])
    assert run()[1].st_size > first.st_size - 3
