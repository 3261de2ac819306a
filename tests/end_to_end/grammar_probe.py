"""Asks tests/support/grammar_probe.c, whose top lists the questions."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness import BUILD, jsonl


def probe(vocabulary: Path, questions: Iterable[Any]) -> list[Any]:
    command = [BUILD / "tests" / "grammar_probe", vocabulary]
    output = subprocess.check_output(command, input=jsonl(questions))
    return list(map(json.loads, output.splitlines()))
