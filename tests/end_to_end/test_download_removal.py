"""`tandem list` and `tandem rm`, with huggingface_hub as the judge of what they leave."""

import fcntl
import json
import os
import shutil
import subprocess

import pytest
from harness import ROOT, TANDEM, refusal, tandem
from test_download import FOLDER, NAME, OFFLINE, SPLIT, contents, named, pull, python
from test_download_faults import BODY, held_pull

QUANTS = ["m-Q4_K_M.gguf", "m-Q8_0.gguf", *SPLIT]


def listed(hub):
    return json.loads(tandem("list", "--json", env=hub.env).stdout)


def names(hub):
    return [model["name"].removeprefix(NAME) for model in listed(hub)["models"]]


def rm(hub, suffix="", *flags):
    return tandem("rm", NAME + suffix, *flags, env=hub.env).stdout


def blobs(hub):
    return sorted(contents(hub.folder / "blobs").values())


def scan(hub):
    code = "scan = scan_cache_dir(); print(scan.warnings, scan.size_on_disk)"
    return python(hub, code)


def test_an_empty_cache(hub):
    assert "No models are in" in tandem("list", env=hub.env).stdout
    assert listed(hub)["models"] == []
    assert "not downloaded" in refusal("rm", NAME, env=hub.env)
    assert not hub.home.exists()


def test_every_listed_name_runs_its_model_and_removes_it(hub):
    files = [*FOLDER, *QUANTS, "a/x-F16.gguf", "b/x-F16.gguf"]
    old = hub.publish(named(*FOLDER) | {"model.safetensors": b"old"})
    pull(hub)
    hub.publish(named(*files))
    hub.publish(named("m.gguf"), "refs/pr/1")
    quants = [":Q4_K_M", ":Q6_K", ":Q8_0", ":a/x-F16.gguf", ":b/x-F16.gguf"]
    want = ["", *quants, f"@{old.name}", "@refs/pr/1:m.gguf"]
    paths = [pull(hub, suffix) for suffix in want]
    hub.downloads()

    before = listed(hub)
    assert names(hub) == want
    assert [model["path"] for model in before["models"]] == list(map(str, paths))
    assert before["models"][2]["bytes"] == len("".join(SPLIT))
    assert (before["other_files"], scan(hub)) == ([], f"[] {before['bytes']}")
    table = tandem("list", env=hub.env).stdout
    assert all(f"  {NAME}{suffix}\n" in table for suffix in want)

    for index, suffix in enumerate(want):
        assert pull(hub, suffix, **OFFLINE) == paths[index]
        rm(hub, suffix)
        assert [model["path"] for model in listed(hub)["models"]] == list(
            map(str, paths[index + 1 :])
        )
    assert not hub.folder.exists()
    assert hub.requests == []


def test_files_that_another_revision_needs_are_kept(hub):
    first = hub.publish(named(*FOLDER), "v1")
    hub.publish(named(*FOLDER) | {"config.json": b"new"})
    pull(hub, "@v1")
    pull(hub)
    assert rm(hub) == f"Removed {NAME}, which freed 3 B\nKept {NAME}@v1\n"
    assert contents(first) == named(*FOLDER)
    assert scan(hub) == f"[] {len(''.join(FOLDER))}"
    assert f"give one of {NAME}@v1" in refusal("rm", NAME, env=hub.env)


def test_two_revisions_of_one_commit(hub):
    snapshot = hub.publish(named(*QUANTS))
    hub.refs["v1"] = snapshot.name
    for suffix in (":Q8_0", "@v1:Q4_K_M"):
        pull(hub, suffix)
    by_commit = f"@{snapshot.name}:Q8_0"
    assert refusal("rm", NAME + ":Q8_0", env=hub.env).endswith(NAME + by_commit)
    rm(hub, by_commit)
    assert "freed 0 B" in rm(hub, "@v1")
    assert (names(hub), blobs(hub)) == ([":Q4_K_M"], [b"m-Q4_K_M.gguf"])


@pytest.mark.parametrize("suffix", ["", ":Q2_K", ":m", "@v2:Q8_0"])
def test_a_name_must_mean_one_model(hub, suffix):
    hub.publish(named(*QUANTS))
    pull(hub, ":Q8_0")
    pull(hub, ":Q4_K_M")
    assert f"{NAME}:Q4_K_M, {NAME}:Q8_0" in refusal("rm", NAME + suffix, env=hub.env)
    assert "leave it out" in refusal("rm", "--all", NAME + ":Q8_0", status=2, env=hub.env)
    assert len(blobs(hub)) == 2


def test_other_files_go_only_with_all(hub):
    hub.publish(named(*FOLDER, "onnx/model.onnx"))
    python(hub, "snapshot_download('owner/model')")
    (hub.folder / "blobs" / f"{'0' * 64}.incomplete").write_bytes(b"part")
    neighbour = hub.folder.with_name("models--owner--model2")
    shutil.copytree(hub.folder, neighbour, symlinks=True)
    before = contents(neighbour)
    assert listed(hub)["other_files"][0] == {"name": NAME, "bytes": len("onnx/model.onnxpart")}
    assert "Kept 19 B of other files" in rm(hub)
    assert blobs(hub) == [b"onnx/model.onnx", b"part"]
    assert f"`tandem rm --all {NAME}`" in refusal("rm", NAME, env=hub.env)
    rm(hub, "", "--all")
    assert not hub.folder.exists()
    assert contents(neighbour) == before


@pytest.mark.parametrize("flags", [[], ["--all"]])
def test_what_a_link_leads_to_outside_is_kept(hub, tmp_path, flags):
    hub.publish(named("m.gguf"))
    link = pull(hub)
    own = link.resolve().rename(tmp_path / link.resolve().name)
    link.unlink()
    link.symlink_to(own)
    rm(hub, "", *flags)
    assert (own.read_bytes(), hub.folder.exists()) == (b"m.gguf", False)


def test_a_linked_folder_is_not_entered(hub, tmp_path):
    snapshot = hub.publish(named("m.gguf"))
    pull(hub)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "m-Q8_0.gguf").write_bytes(b"mine")
    (snapshot / "mine").symlink_to(tmp_path / "mine")
    assert "links to a folder" in refusal("rm", NAME + ":Q8_0", env=hub.env)
    rm(hub, "", "--all")
    assert contents(tmp_path / "mine") == {"m-Q8_0.gguf": b"mine"}


def test_a_cache_without_links(hub, tmp_path):
    hub.publish(named(*FOLDER))
    pull(hub)
    shutil.copytree(hub.home, tmp_path / "copy", ignore=shutil.ignore_patterns("blobs"))
    hub.env["HF_HOME"] = str(tmp_path / "copy")
    assert f"freed {len(''.join(FOLDER))} B" in rm(hub)
    assert not (tmp_path / "copy" / "hub" / hub.folder.name).exists()


@pytest.mark.parametrize("flags", [[], ["--all"]])
def test_a_running_download_is_left_alone(hub, flags):
    hub.publish(named("m.gguf"))
    pull(hub)
    snapshot = hub.publish({"m.gguf": BODY})
    with held_pull(hub) as (running, release):
        assert "is downloading" in refusal("rm", NAME, *flags, env=hub.env)
        release.set()
        assert running.wait() == 0
    assert contents(snapshot) == {"m.gguf": BODY}

    locks = hub.folder.parent / ".locks" / hub.folder.name
    between_files = (locks / "tandem.lock", fcntl.LOCK_SH)
    of_huggingface_hub = (locks / f"{'0' * 64}.lock", fcntl.LOCK_EX)
    for path, kind in (between_files, of_huggingface_hub):
        with path.open("a") as lock:
            fcntl.flock(lock, kind)
            assert "is downloading" in refusal("rm", NAME, *flags, env=hub.env)
    assert len(blobs(hub)) == 2


def test_the_shell_completes_downloaded_names(hub):
    hub.publish(named(*QUANTS, "$(echo odd).gguf"))
    for suffix in (":Q8_0", ":Q4_K_M", ":$(echo odd).gguf"):
        pull(hub, suffix)

    def complete(line, *words):
        script = """source "$1"; COMP_LINE=$2 COMP_POINT=${#2} COMP_WORDS=("${@:3}")
            COMP_CWORD=$(($# - 3)) COMP_WORDBREAKS=" :"; _tandem; echo "${COMPREPLY[@]}" """
        command = ["bash", "-c", script, "bash", ROOT / "packaging" / "completion.bash", line]
        env = os.environ | hub.env
        return subprocess.check_output([*command, TANDEM, *words], env=env, text=True).split()

    assert complete("tandem rm ", "rm", "") == [f"{NAME}:Q4_K_M", f"{NAME}:Q8_0"]
    typed = ["hf", ":", "owner/model", ":", "Q8"]
    assert complete(f"tandem run {NAME}:Q8", "run", *typed) == ["Q8_0"]
    assert complete("tandem r", "r") == ["run", "rm", "random-model"]
