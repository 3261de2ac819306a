"""The conformance suite catches each fault that tests/cuda/faults.py plants in the kernels."""

import json
import runpy

import pytest
from harness import BUILD, ROOT, tandem

FAULTS = runpy.run_path(ROOT / "tests" / "cuda" / "faults.py")["FAULTS"]
FAULTY = {"LD_LIBRARY_PATH": str(BUILD / "tests" / "cuda" / "faulty")}

pytestmark = pytest.mark.cuda


def conform(cases, number, status):
    env = {**FAULTY, "STANDIN_FAULT": str(number)}
    args = ["conform", "--device", "cuda", "--json", "--filter", cases]
    done = tandem(*args, env=env, status=status)
    assert "CUDA stand-in" not in done.stderr, "the suite itself must notice"
    return json.loads(done.stdout)


@pytest.mark.parametrize("number", range(1, len(FAULTS) + 1), ids=[f.name for f in FAULTS])
def test_a_fault_is_caught(number):
    assert conform(FAULTS[number - 1].cases, number, status=1)["failed"] > 0


def test_the_same_cases_pass_with_no_fault_enabled():
    report = conform(",".join({fault.cases for fault in FAULTS}), 0, status=0)
    assert report["passed"] >= len(FAULTS)
