"""The logits of MTP heads against `transformers` in f32, and the files that a head can come from.

`transformers` runs GLM's head, as its MtpModel, but has no names for Qwen's tensors. So the
reference is its own model of the head's one layer, fed as MtpLayer does; for GLM, the two agree.
"""

import functools
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from agreement import F32_TOLERANCE, TOLERANCE
from converter import convert
from drafting import Run, Waves, prompt, run_drafts
from harness import GPUS, refusal, tandem
from specimens import FULL, Specimen
from test_families import load

pytestmark = pytest.mark.slow

FAMILIES = ["qwen35", "qwen35-moe", "qwen3-next", "glm4-moe"]
QWEN_NAMES = ["pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc", "norm"]
GLM_NAMES = ["enorm", "hnorm", "eh_proj", "shared_head.norm"]

# The second wave reuses a prefix, whose hidden rows are gone.
HOT = {"temperature": 6}
WAVES: Waves = [
    [{"prompt": prompt(90), "max_tokens": 10, **HOT}, {"prompt": prompt(1, 1), "max_tokens": 6}],
    [{"prompt": prompt(110), "max_tokens": 6, **HOT}],
]


class Built:
    def __init__(self, family: str, root: Path) -> None:
        specimen = Specimen(family).with_draft_layer()
        self.folder = specimen.write_folder(root / "model")
        self.model = load(Specimen(family).write_folder(root / "plain"))

        is_glm = family == "glm4-moe"
        layer = (
            f"model.layers.{specimen.config['num_hidden_layers']}." if is_glm else "mtp.layers.0."
        )
        names = [layer + name for name in GLM_NAMES] if is_glm else [f"mtp.{n}" for n in QWEN_NAMES]
        *norms, self.join, final_norm = (specimen.weights[f"{name}.weight"] for name in names)
        self.norms = [norm + (not is_glm) for norm in norms]

        one = {"first_k_dense_replace": 0} if is_glm else {"layer_types": [FULL]}
        head = Specimen(family, num_hidden_layers=1, **one)
        for name in head.weights:
            head.weights[name] = specimen.weights[name.replace("model.layers.0.", layer)]
        head.weights["model.norm.weight"] = final_norm
        self.head = load(head.write_folder(root / "head"))

    @functools.cached_property
    def gguf(self) -> Path:
        return convert(self.folder, drafts=True)

    def logits(self, text: list[int], drafts: list[int]) -> Any:
        """For the token after these drafts."""
        import torch

        with torch.no_grad():
            hidden = self.model.model(torch.tensor([text[:-1]]), use_cache=False).last_hidden_state
            for count in range(len(drafts) + 1):
                embedded = self.model.model.embed_tokens(torch.tensor([text[1:] + drafts[:count]]))
                halves = [
                    torch.nn.functional.rms_norm(rows, norm.shape, torch.tensor(norm), 1e-5)
                    for rows, norm in zip((embedded, hidden), self.norms, strict=True)
                ]
                joined = torch.cat(halves, -1) @ torch.tensor(self.join).T
                own = self.head.model(inputs_embeds=joined, use_cache=False).last_hidden_state
                hidden = torch.cat([hidden, own[:, -1:]], 1)
            return self.head.lm_head(own[0, -1]).numpy()

    def differences(self, run: Run) -> list[float]:
        return [
            float(np.abs(self.logits(draft["text"], draft["tokens"][:-1]) - draft["logits"]).mean())
            for draft in run["drafts"]
        ]


Builder = Callable[[str], Built]


@pytest.fixture(scope="module")
def build(tmp_path_factory: pytest.TempPathFactory) -> Builder:
    return functools.cache(lambda family: Built(family, tmp_path_factory.mktemp(family)))


def cases() -> Any:
    for row, family in enumerate(FAMILIES):
        yield pytest.param(family, "folder", "cpu")
        yield pytest.param(family, "gguf", "cpu")
        for column, gpu in enumerate(GPUS):
            marks = [getattr(pytest.mark, gpu)] + [pytest.mark.exhaustive] * (row % 3 != column)
            yield pytest.param(family, "folder", gpu, marks=marks)


@pytest.mark.parametrize(("family", "source", "device"), list(cases()))
def test_logits(
    build: Builder, record_property: Any, family: str, source: str, device: str
) -> None:
    built = build(family)
    run = run_drafts(getattr(built, source), WAVES, "mtp", device, shows_logits=True)
    lengths = {len(draft["tokens"]) for draft in run["drafts"]}
    assert (min(lengths), max(lengths) > 4, run["replies"][-1]["reused"] > 0) == (1, True, True)
    record_property("difference", worst := max(built.differences(run)))
    assert worst < (F32_TOLERANCE if family == "qwen35" else TOLERANCE)


def test_the_reference_is_what_transformers_computes(build: Builder) -> None:
    import torch
    from transformers.modeling_layers import MtpModel

    built, text = build("glm4-moe"), prompt(20)
    model = load(built.folder.with_name("plain"))
    model.config.name_or_path, model.config.num_mtp_layers = str(built.folder), 1
    model._keys_to_ignore_on_load_unexpected = [r"model\.layers\.3.*"]  # it lists published sizes
    with torch.no_grad():
        hidden = model.model(torch.tensor([text[:-1]])).last_hidden_state
        positions = torch.arange(1, len(text))[None]
        head = MtpModel.from_pretrained(model)
        logits = head(torch.tensor([text[1:]]), hidden, None, positions, None)[1]
    assert np.abs(logits[0, 0].numpy() - built.logits(text, [])).max() < 1e-4


@pytest.mark.parametrize("family", ["qwen35-moe", "glm4-moe"])
def test_a_head_in_a_file_of_its_own(build: Builder, tmp_path: Path, family: str) -> None:
    built = build(family)
    model = shutil.copy(convert(built.folder), tmp_path / "Model-9B-UD-Q4_K_XL.gguf")
    head = convert(built.folder, drafts=True, head_only=True)

    def drafts(path: Path, draft: object) -> Any:
        return run_drafts(path, [WAVES[0][:1]], draft, shows_logits=True)["drafts"]

    wanted = drafts(built.gguf, "mtp")
    assert drafts(model, head) == wanted != []
    for stranger in ("mtp-Model-27B-Q8_0.gguf", "mtp-Model-9.gguf", "Model-9B-mtp.gguf"):
        shutil.copy(head, tmp_path / stranger)
    assert "has no MTP head" in refusal("plan", model, "--draft", "mtp", status=2)
    shutil.copy(head, tmp_path / "mtp-Model-9B-BF16.gguf")
    assert drafts(model, "auto") == wanted


def test_the_head_of_another_model_is_not_used(build: Builder, tmp_path: Path) -> None:
    model = shutil.copy(convert(build("qwen35").folder), tmp_path / "m.gguf")
    head = convert(build("glm4-moe").folder, drafts=True, head_only=True)
    shutil.copy(head, tmp_path / "mtp-m.gguf")
    done = tandem("plan", model, "--json")
    assert re.search(r"not used: .*mtp-m.gguf has no MTP head for a model of 5 layers", done.stderr)
    assert json.loads(done.stdout)["drafter"] is None
