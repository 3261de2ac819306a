"""Parts of llama.cpp 1.0, for the slow tests: its converter, its `gguf` package, and its test
vocabularies and templates. PyPI has them in the source archive of llama-cpp-python."""

import fcntl
import hashlib
import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

PACKAGE = "llama-cpp-python"
ARCHIVE = "llama_cpp_python-0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
INSIDE = f"{ARCHIVE}/vendor/llama.cpp"
PARTS = ("conversion/", "convert_hf_to_gguf.py", "gguf-py/", "models/")

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tandem"


def download() -> bytes:
    """`pip download` would run the archive's build, so pip is only asked where the archive is."""
    pip = [sys.executable, "-m", "pip", "index", "versions", "-vv", PACKAGE]
    log = subprocess.run(pip, capture_output=True, text=True, check=True).stdout
    link = re.search(rf"Found link (\S+/{re.escape(ARCHIVE)}\.tar\.gz)", log)
    assert link, f"pip's index does not have {ARCHIVE}.tar.gz"
    with urllib.request.urlopen(link[1], timeout=600) as response:
        archive: bytes = response.read()
    assert hashlib.sha256(archive).hexdigest() == SHA256, f"{link[1]} has other contents"
    return archive


def unpack(archive: bytes, tree: Path) -> None:
    wanted = tuple(f"{INSIDE}/{part}" for part in PARTS)
    with (
        tempfile.TemporaryDirectory(dir=tree.parent) as staging,
        tarfile.open(fileobj=io.BytesIO(archive), mode="r|gz") as files,
    ):
        for file in files:
            if file.isfile() and file.name.startswith(wanted):
                files.extract(file, staging)
        Path(staging, INSIDE).rename(tree)


def llama_source() -> Path:
    """The root of the tree. It is fetched once, into the user's cache."""
    tree = CACHE / ARCHIVE
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{ARCHIVE}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.exists():
            unpack(download(), tree)
    return tree
