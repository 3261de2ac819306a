"""The command line of `tandem conform`. CTest and .ci/conform run the suite itself."""

import json
import shlex
import xml.etree.ElementTree as ET

import pytest
from harness import refusal, tandem


def names(*flags):
    return tandem("conform", "--list", *flags).stdout.split()


def report(*flags, status=0):
    return json.loads(tandem("conform", "--json", *flags, status=status).stdout)


@pytest.mark.parametrize(
    ("device", "setup"),
    [
        ("cpu", "scalar"),
        pytest.param("vulkan", "portable", marks=pytest.mark.vulkan),
        pytest.param("opencl", "portable", marks=pytest.mark.opencl),
    ],
)
def test_each_device_has_every_level_and_names_that_a_shell_keeps(device, setup):
    listed = names("--device", device)
    own = [name for name in listed if name.startswith(f"{setup}/")]
    assert len(own) >= 300
    assert {"matmul", "attention", "copy", "layer", "model"} <= {n.split("/")[1] for n in own}
    assert len(set(listed)) == len(listed)
    assert all(shlex.quote(name) == name for name in listed)


def test_a_filter_matches_whole_parts():
    def chosen(pattern):
        return names("--device", "cpu", "--filter", pattern)

    assert chosen("scalar/matmul/q4_0/one-row") == ["scalar/matmul/q4_0/one-row"]
    assert chosen("scalar/embed/Q4_?,scalar/merge/mapped") == [
        *(f"scalar/embed/q4_{kind}" for kind in "01k"),
        "scalar/merge/mapped",
    ]


def test_a_case_has_the_same_data_alone_and_other_data_from_another_seed():
    def worst(pattern, seed):
        cases = report("--device", "cpu", "--filter", pattern, "--seed", seed)["cases"]
        return next(case["worst"] for case in cases if case["name"] == "scalar/norm/wide")

    assert worst("scalar/norm", 7) == worst("norm/wide", 7) != worst("norm/wide", 8)


def test_the_three_reports_agree(tmp_path):
    flags = ["--device", "cpu", "--filter", "scalar/embed", "--binding-size", "32K"]
    data = report(*flags)
    assert data["limits"]["binding_bytes"] == 32768
    assert data["failed"] == 0 < data["skipped"] < data["passed"]

    table = tandem("conform", *flags, "--junit", tmp_path / "out.xml").stdout
    total = next(line for line in table.splitlines() if line.startswith("all "))
    assert total.split()[1:4] == [str(data[key]) for key in ("passed", "failed", "skipped")]
    assert data["name"] in table
    assert data["driver"] in table
    suite = ET.parse(tmp_path / "out.xml").find("testsuite")
    cases = [f"{case.get('classname')}/{case.get('name')}" for case in suite.iter("testcase")]
    assert cases == [case["name"] for case in data["cases"]]
    assert len(list(suite.iter("skipped"))) == int(suite.get("skipped")) == data["skipped"]


def test_a_run_that_is_cut_short_does_not_pass():
    data = report("--device", "cpu", "--time-limit", "1ms", status=1)
    assert data["failed"] == 0 < data["skipped"]


@pytest.mark.vulkan
def test_limits_are_imposed_and_reported():
    flags = ["--device", "vulkan", "--limits", "pi5", "--staged", "--variants", "portable"]
    data = report(*flags, "--binding-size", "16M", "--filter", "move_rows")
    del data["limits"]["subgroup"]
    assert data["limits"] == {
        "binding_bytes": 16 << 20,
        "shared_bytes": 16384,
        "invocations": 256,
        "f16": False,
        "int8": False,
        "staged": True,
    }
    assert {name.split("/")[0] for name in names(*flags)} == {"portable"}


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--filter", "matmu"], 2, "no case of cpu matches"),
        (["--variants", "portable,fast"], 2, "some of portable,"),
        (["--variants", "blocked"], 1, "cpu does not have the variant blocked"),
        (["--limits", "pi4"], 2, "pi5"),
        (["--junit", "/nonexistent/out.xml"], 1, "cannot write /nonexistent/out.xml"),
        (["--device", "vulkan:99"], 1, "vulkan"),
    ],
)
def test_refusals(flags, status, words):
    assert words in refusal("conform", "--device", "cpu", *flags, status=status)
