import functools
import json
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, data, skip, tandem
from tiny import Tiny


@functools.cache
def why_no_vulkan():
    return json.loads(tandem("devices", "--json").stdout)["unavailable"].get("vulkan")


def pytest_runtest_setup(item):
    if item.get_closest_marker("vulkan") and why_no_vulkan():
        skip(why_no_vulkan())


@pytest.fixture
def stories():
    return data("models/stories260K.gguf")


@pytest.fixture(scope="session")
def smollm():
    fetch = subprocess.run([ROOT / "tools" / "fetch-smollm2"], stdout=subprocess.PIPE, check=True)
    return Path(fetch.stdout.decode().strip())


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return Tiny().write_gguf(tmp_path_factory.mktemp("tiny") / "tiny.gguf")
