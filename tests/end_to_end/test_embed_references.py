"""Embeddings and scores against `sentence-transformers` in f32."""

import functools
import unicodedata
from pathlib import Path

import gguf
import numpy as np
import pytest
from converter import convert
from encoders import VOCABULARY, Encoder, add_modules, embed, rerank, save, sentences, wordpiece
from harness import CPU, OPENCL, VULKAN, refusal, tandem

pytestmark = pytest.mark.slow

# Keys and values are f16.
TOLERANCE = 2e-3
LEAST_COSINE = 0.9995

RANDOM = sentences(1, [1, 14, 15, 30, 55, 200])
ACCENTED = "Él pidió un café crème à São Paulo, và nói tiếng Việt."
REAL = [
    "The quick brown fox jumps over the lazy dog.",
    ACCENTED,
    unicodedata.normalize("NFD", ACCENTED + " 한국어"),
    "Москва — столица России. Η Αθήνα. 東京は日本の首都です。",
    "مرحبا بالعالم नमस्ते दुनिया ไทย 😀 ｆｕｌｌ\u00a0width\u200b\ttab",
]
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin is well known for its museums.",
    "Berlin had 3,520,031 registered inhabitants in an area of 891.82 square kilometres.",
    "Die Bevölkerung Münchens wächst.",
    "New York City is famous for the Metropolitan Museum of Art.",
]


def expected(folder, texts, **options):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": "float32"})
    return model.encode(texts, batch_size=1, **options)


def expected_scores(folder, query, documents):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(folder), device="cpu").predict([(query, text) for text in documents])


def assert_near(got, want):
    assert np.abs(got - want).max() < TOLERANCE * np.abs(want).max()


@pytest.mark.parametrize(
    "pooling", ["cls", "lasttoken", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
)
@pytest.mark.parametrize("include_prompt", [True, False])
def test_poolings(tmp_path, pooling, include_prompt):
    modules = {"pooling": pooling, "normalise": False, "include_prompt": include_prompt}
    folder = Encoder().write_folder(tmp_path, prompts={"query": "why is : "}, **modules)
    got = embed(folder, RANDOM, "--truncate", "--prompt-name", "query")
    assert_near(got, expected(folder, RANDOM, prompt_name="query"))


@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta"])
def test_folders_and_their_ggufs(tmp_path, model_type):
    folder = Encoder(model_type).write_folder(tmp_path / "model", pooling="cls")
    want = expected(folder, RANDOM)
    assert_near(embed(folder, RANDOM, "--truncate"), want)
    assert_near(embed(convert(folder, wordpiece=True), RANDOM, "--truncate"), want)


def test_the_other_gelu_and_the_files_limit(tmp_path):
    folder = Encoder(hidden_act="gelu_new").write_folder(tmp_path)
    save(folder / "sentence_bert_config.json", {"max_seq_length": 20})
    assert_near(embed(folder, RANDOM, "--truncate"), expected(folder, RANDOM))


@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta"])
@pytest.mark.parametrize("query_length", [4, 45])
def test_random_rerankers(tmp_path, model_type, query_length):
    """Some pairs lose the end of the query, some of the document, and some of both."""
    folder = Encoder(model_type, reranks=True).write_folder(tmp_path)
    (query,) = sentences(2, [query_length])
    assert_near(rerank(folder, query, RANDOM), expected_scores(folder, query, RANDOM))


def test_a_berts_gguf_cannot_rerank(tmp_path):
    folder = Encoder(reranks=True).write_folder(tmp_path / "model")
    assert "drops BERT's pooler" in refusal("embed", convert(folder, wordpiece=True))


@pytest.mark.parametrize("device", [CPU, VULKAN])
def test_a_decoder_saved_as_qwen3_embedding_is(tmp_path, device):
    """It has no head, its last layer has a window, and one text is longer than a band."""
    import torch
    import transformers

    torch.manual_seed(1)
    sizes = {"hidden_size": 48, "intermediate_size": 80, "head_dim": 32, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    windows = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 2}
    config = transformers.Qwen3Config(
        vocab_size=len(VOCABULARY), initializer_range=0.15, **sizes, **heads, **windows
    )
    transformers.Qwen3Model(config).save_pretrained(tmp_path)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=wordpiece(), pad_token="[PAD]"
    ).save_pretrained(tmp_path)
    assert "no modules.json says how to pool it" in refusal("embed", tmp_path)

    add_modules(tmp_path, 48, "lasttoken", prompts={"query": "why : "})
    texts = [*RANDOM[:4], *sentences(5, [530])]
    got = embed(tmp_path, texts, "--prompt-name", "query", "--context", "600", *device)
    assert_near(got, expected(tmp_path, texts, prompt_name="query"))


def test_a_decoders_gguf(tmp_path):
    """Its vector is the last row before the head, which `transformers` gives for the folder."""
    import torch
    import transformers
    from tiny import Tiny

    tiny = Tiny()
    path = tiny.write_gguf(
        tmp_path / "m.gguf", change=lambda writer: writer.add_pooling_type(gguf.PoolingType.LAST)
    )
    ids = [int(word) for word in tandem("tokenize", path, stdin=b"a b ab").stdout.split()]
    reference = transformers.AutoModel.from_pretrained(tiny.write_folder(tmp_path / "m"))
    want = reference(torch.tensor([ids])).last_hidden_state[0, -1].detach().numpy()
    assert_near(embed(path, ["a b ab"])[0], want / np.linalg.norm(want))


@functools.cache
def pulled(name):
    return Path(tandem("pull", f"hf:{name}").stdout.strip())


def on_every_device(*names):
    """CI runs the first on software GPUs too."""
    for name in names:
        yield pytest.param(name, CPU.values[0], id=f"{name}-cpu")
        for gpu in (VULKAN, OPENCL):
            marks = [*gpu.marks, *([] if name == names[0] else [pytest.mark.exhaustive])]
            yield pytest.param(name, gpu.values[0], id=f"{name}-{gpu.id}", marks=marks)


@pytest.mark.parametrize(
    ("name", "device"),
    list(
        on_every_device(
            "sentence-transformers/all-MiniLM-L6-v2",
            "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            "intfloat/e5-small-v2",
        )
    ),
)
def test_trained_embedders(name, device):
    got, want = embed(pulled(name), REAL, *device), expected(pulled(name), REAL)
    lengths = np.linalg.norm(got, axis=1), np.linalg.norm(want, axis=1)
    cosine = ((got * want).sum(1) / lengths[0] / lengths[1]).min()
    print(f"least cosine {cosine:.7f}")
    assert cosine > LEAST_COSINE
    assert np.allclose(*lengths, rtol=TOLERANCE)


@pytest.mark.parametrize(
    ("name", "device"), list(on_every_device("cross-encoder/ms-marco-MiniLM-L6-v2"))
)
def test_a_trained_reranker(name, device):
    got = rerank(pulled(name), QUERY, DOCUMENTS, device[1])
    want = expected_scores(pulled(name), QUERY, DOCUMENTS)
    print(f"largest difference {np.abs(got - want).max():.5f}")
    assert_near(got, want)
    assert got.argsort().tolist() == want.argsort().tolist()
