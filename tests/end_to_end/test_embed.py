"""`tandem embed`: what holds whatever the weights are."""

import json

import numpy as np
import pytest
from encoders import VOCABULARY, Encoder, embed, save, sentences
from harness import CUDA, OPENCL, VULKAN, parse, refusal, tandem

TEXTS = sentences(1, [1, 62, 14, 15, 30, 3, 47] * 4)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Encoder().write_folder(tmp_path_factory.mktemp("bert"), prompts={"query": "why : "})


def test_a_vector_depends_on_its_text_alone(model):
    """There are more texts than a pack or a group has."""
    texts = TEXTS + sentences(2, [1, 2] * 150)
    together = embed(model, texts)
    assert np.array_equal(embed(model, texts[::-1], "--threads", "3")[::-1], together)
    assert np.array_equal(embed(model, texts[4:5], "--threads", "1"), together[4:5])
    assert np.allclose(np.linalg.norm(together, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("device", [VULKAN, OPENCL, CUDA])
def test_gpus_agree_on_texts_that_cross_bands(tmp_path, device):
    folder = Encoder(max_position_embeddings=600).write_folder(tmp_path)
    texts = sentences(3, [5, 540, 1, 17])
    cosines = (embed(folder, texts, *device) * embed(folder, texts, "--device", "cpu")).sum(1)
    assert cosines.min() > 0.99999


def test_a_long_line_fails_alone_unless_it_may_be_cut(model):
    long = sentences(4, [70])[0]
    done = tandem("embed", model, stdin=f"the cat\n\n{long}\nthe sky\n".encode(), status=1)
    results = parse(done.stdout)
    assert [(result["index"], result["line"]) for result in results] == [(0, 1), (1, 3), (2, 4)]
    assert "72 tokens, but the limit is 64" in results[1]["error"]
    assert "line 3" in done.stderr
    assert "--truncate" in done.stderr
    assert results[2]["embedding"] == embed(model, ["the sky"])[0].tolist()
    head = " ".join(long.split()[:62])
    assert np.array_equal(embed(model, [long], "--truncate"), embed(model, [head]))


def test_a_line_that_is_not_utf8_fails_alone(model):
    results = parse(tandem("embed", model, stdin=b"caf\xe9 cat\nthe sky\n", status=1).stdout)
    assert "not UTF-8" in results[0]["error"]
    assert "embedding" in results[1]


def test_a_marks_spelling_is_text(model):
    assert np.array_equal(embed(model, ["cat [SEP] mat"]), embed(model, ["cat [ sep ] mat"]))


def test_prompts_and_dimensions(model):
    prompted = embed(model, ["the cat"], "--prompt-name", "query")
    assert np.array_equal(prompted, embed(model, ["why : the cat"]))
    few = embed(model, ["why : the cat"], "--dimensions", "8")
    assert np.allclose(few, prompted[:, :8] / np.linalg.norm(prompted[:, :8]), atol=1e-6)
    assert "it has query" in refusal("embed", model, "--prompt-name", "passage", status=2)
    assert "the model has 64" in refusal("embed", model, "--dimensions", "65", status=2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(model, tmp_path, encoding):
    (tmp_path / "in.txt").write_bytes("the cat\r\nthe sky".encode(encoding))
    saved = tandem("embed", model, "--input", tmp_path / "in.txt").stdout
    assert saved == tandem("embed", model, stdin=b"the cat\nthe sky\n").stdout


def test_a_model_for_another_task(model, tiny, tmp_path):
    assert "use it with `tandem embed`" in refusal("run", model, "-p", "cat")
    assert "use an embedding model" in refusal("embed", tiny, status=2)
    assert "reranks" in refusal("embed", Encoder(reranks=True).write_folder(tmp_path), status=2)


def test_a_budget_that_is_too_small(model):
    assert "--host-memory allows 64" in refusal("embed", model, "--host-memory", "64K")


def test_a_weight_that_is_not_a_number(tmp_path):
    encoder = Encoder()
    encoder.weights["embeddings.word_embeddings.weight"][VOCABULARY.index("cat"), 0] = np.nan
    folder = encoder.write_folder(tmp_path, pooling="max")
    assert "not a number" in refusal("embed", folder, stdin=b"the cat\n")
    assert np.isfinite(embed(folder, ["the sky"])).all()


@pytest.mark.parametrize(
    ("file", "change", "want"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "only absolute"),
        ("config.json", {"is_decoder": True}, '"is_decoder" is true'),
        ("config.json", {"hidden_act": "relu"}, '"hidden_act" is relu'),
        ("config.json", {"num_hidden_layers": 3}, 'though "num_hidden_layers" is 3'),
        ("config.json", {"num_hidden_layers": 1}, "has no place"),
        ("config.json", {"type_vocab_size": 3}, '"type_vocab_size" gives 3'),
        ("1_Pooling/config.json", {"pooling_mode": ["mean", "max"]}, "must be just one of"),
        ("1_Pooling/config.json", None, "is missing, though modules.json"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "Dense"),
        ("modules.json", "Transformer", "not a JSON list"),
        ("config_sentence_transformers.json", {"default_prompt_name": "x"}, "is not among"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_folder_that_cannot_be_followed(tmp_path, file, change, want):
    path = Encoder().write_folder(tmp_path) / file
    if change is None:
        path.unlink()
    else:
        save(path, json.loads(path.read_text()) | change if isinstance(change, dict) else change)
    message = refusal("embed", tmp_path)
    assert message.startswith(f"tandem: {path}: ")
    assert want in message


def test_a_classifier_with_several_classes(tmp_path):
    encoder = Encoder(reranks=True)
    encoder.add_dense("classifier", 3, 64)
    assert "into 3 classes" in refusal("embed", encoder.write_folder(tmp_path))
