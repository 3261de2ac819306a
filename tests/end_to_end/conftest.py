import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from babbler import write_babbler
from harness import CUDA_DRIVER, GPUS, data, skip, tandem
from local_hub import LocalHub
from tiny import Tiny


@functools.cache
def unavailable():
    return json.loads(tandem("devices", "--json", env=CUDA_DRIVER).stdout)["unavailable"]


def pytest_runtest_setup(item):
    for gpu in GPUS:
        if item.get_closest_marker(gpu) and gpu in unavailable():
            skip(unavailable()[gpu])


@pytest.fixture
def stories():
    return data("models/stories260K.gguf")


@pytest.fixture(scope="session")
def smollm():
    name = "hf:HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
    return Path(tandem("pull", name).stdout.strip())


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return Tiny().write_gguf(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    return write_babbler(tmp_path_factory.mktemp("babbler") / "babbler.gguf")


@pytest.fixture
def hub(tmp_path: Path) -> Iterator[LocalHub]:
    with contextlib.closing(LocalHub(tmp_path / "home")) as server:
        yield server
