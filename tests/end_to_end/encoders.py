"""Small random models that embed or rerank, in folders as sentence-transformers saves them."""

import json
import random
import string

import numpy as np
import safetensors.numpy
import tokenizers
from harness import parse, probe, tandem

MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = string.ascii_lowercase + string.digits
WORDS = ["the", "sky", "blue", "why", "is", "cat", "sat", "mat", "##s", "##ing", *".,?:"]
VOCABULARY = list(dict.fromkeys([*MARKS, *WORDS, *LETTERS, *(f"##{c}" for c in LETTERS)]))


def save(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def wordpiece():
    ids = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(MARKS)
    return tokenizer


def add_modules(folder, width, pooling="mean", normalise=True, prompts=None, **options):
    """`options` go to the pooling."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    if normalise:
        kinds["2_Normalize"] = "Normalize"
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(kinds.items())
    ]
    save(folder / "modules.json", modules)
    pooled = {"word_embedding_dimension": width, "pooling_mode": pooling, **options}
    save(folder / "1_Pooling" / "config.json", pooled)
    save(folder / "config_sentence_transformers.json", {"prompts": prompts or {}})
    return folder


class Encoder:
    """BERT or XLM-RoBERTa. With `reranks` it has a classifier. `settings` go to config.json."""

    def __init__(self, model_type="bert", reranks=False, **settings):
        name = {"bert": "Bert", "xlm-roberta": "XLMRoberta"}[model_type]
        is_bert = model_type == "bert"
        self.reranks = reranks
        self.config = c = {
            "model_type": model_type,
            "architectures": [name + ("ForSequenceClassification" if reranks else "Model")],
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "vocab_size": len(VOCABULARY),
            "max_position_embeddings": 64,
            "type_vocab_size": 2 if is_bert else 1,
            "layer_norm_eps": 1e-12,
            "pad_token_id": 0,
            **({"id2label": {"0": "score"}} if reranks else {}),
            **settings,
        }
        self.tokenizer = wordpiece()
        if not is_bert:
            marks = ("[SEP]", 3), ("[CLS]", 2)
            self.tokenizer.post_processor = tokenizers.processors.RobertaProcessing(*marks)
        self.rng = np.random.default_rng(1)
        self.weights = {}
        self.add_body(("bert." if is_bert else "roberta.") if reranks else "")
        if reranks:
            width = c["hidden_size"]
            self.add_dense("bert.pooler.dense" if is_bert else "classifier.dense", width, width)
            self.add_dense("classifier" if is_bert else "classifier.out_proj", 1, width)

    def add_body(self, body):
        c = self.config
        width, ffn = c["hidden_size"], c["intermediate_size"]
        tables = {"word": "vocab_size", "position": "max_position_embeddings"}
        for table, rows in {**tables, "token_type": "type_vocab_size"}.items():
            self.weights[f"{body}embeddings.{table}_embeddings.weight"] = self.draw(c[rows], width)
        self.add_norm(f"{body}embeddings", width)
        for layer in (f"{body}encoder.layer.{i}" for i in range(c["num_hidden_layers"])):
            for name in ("self.query", "self.key", "self.value", "output.dense"):
                self.add_dense(f"{layer}.attention.{name}", width, width)
            self.add_norm(f"{layer}.attention.output", width)
            self.add_dense(f"{layer}.intermediate.dense", ffn, width)
            self.add_dense(f"{layer}.output.dense", width, ffn)
            self.add_norm(f"{layer}.output", width)

    def draw(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def add_dense(self, name, rows, cols):
        self.weights[f"{name}.weight"] = self.draw(rows, cols) * (2 / cols) ** 0.5
        self.weights[f"{name}.bias"] = self.draw(rows) / 4

    def add_norm(self, name, width):
        self.weights[f"{name}.LayerNorm.weight"] = 1 + self.draw(width) / 5
        self.weights[f"{name}.LayerNorm.bias"] = self.draw(width) / 5

    def write_folder(self, folder, **modules):
        """`modules` are as add_modules() takes them."""
        save(folder / "config.json", self.config)
        self.tokenizer.save(str(folder / "tokenizer.json"))
        is_bert = self.config["model_type"] == "bert"
        settings = {
            "tokenizer_class": "BertTokenizer" if is_bert else "PreTrainedTokenizerFast",
            "model_max_length": self.config["max_position_embeddings"] - (not is_bert),
            **{f"{mark[1:-1].lower()}_token": mark for mark in MARKS},
        }
        save(folder / "tokenizer_config.json", settings)
        safetensors.numpy.save_file(self.weights, folder / "model.safetensors")
        if not self.reranks:
            add_modules(folder, self.config["hidden_size"], **modules)
        return folder


def embed(model, texts, *flags):
    done = tandem("embed", model, *flags, stdin="".join(text + "\n" for text in texts).encode())
    results = parse(done.stdout)
    assert [result["index"] for result in results] == list(range(len(texts)))
    return np.array([result["embedding"] for result in results])


def rerank(model, query, documents, device="cpu"):
    texts = json.dumps([query, *documents]).encode()
    return np.array([float(line) for line in probe("rerank", model, device, stdin=texts).split()])


def sentences(seed, lengths):
    """Each word is one token."""
    rng = random.Random(seed)
    words = [word for word in VOCABULARY if word[0] not in "#["]
    return [" ".join(rng.choices(words, k=length)) for length in lengths]
