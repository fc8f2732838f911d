"""Real embeddings and TF-IDF vectors, built from public Hugging Face models and a text file."""

from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from tokenizers import Tokenizer

from benchmarks.support.reference import cache_on_disk

# The model, the number of texts (0 for the token table), and k.
EMBEDDING_SETS = {
    "mbert-tokens": ("google-bert/bert-base-multilingual-cased", 0, 256),
    "xlmr-tokens": ("FacebookAI/xlm-roberta-base", 0, 500),
    "mpnet-texts": ("sentence-transformers/all-mpnet-base-v2", 200_000, 300),
    "minilm-texts": ("sentence-transformers/all-MiniLM-L6-v2", 600_000, 1_000),
    "minilm-outputs": ("Xenova/all-MiniLM-L6-v2", 10_000, 400),
}


@cache_on_disk
def load_embeddings(name: str, text_path: Path) -> np.ndarray:
    model, text_count, _ = EMBEDDING_SETS[name]
    if not text_count:
        return load_token_table(model)
    embed_texts = compute_token_states if name.endswith("outputs") else pool_token_vectors
    return embed_texts(model, read_texts(text_path, text_count))


def load_token_table(model: str) -> np.ndarray:
    """Return the model's input embedding of each token."""
    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as weights:
        names = weights.keys()
        return weights.get_tensor(next(name for name in names if name.endswith("word_embeddings.weight")))


def read_texts(path: Path, count: int) -> list[str]:
    """Return up to `count` distinct lines, drawn at random and left in file order."""
    lines = list(dict.fromkeys(filter(None, map(str.strip, path.read_text().splitlines()))))
    return [lines[row] for row in np.sort(np.random.default_rng(0).permutation(len(lines))[:count])]


def pool_token_vectors(model: str, texts: list[str]) -> np.ndarray:
    """Return the mean of each text's token vectors, scaled to unit length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    table = load_token_table(model)
    token_ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    offsets = np.cumsum([0, *(len(ids) for ids in token_ids if ids)])
    columns = np.concatenate([ids for ids in token_ids if ids])
    shape = len(offsets) - 1, len(table)
    vectors = sparse.csr_array((np.ones(len(columns), np.float32), columns, offsets), shape) @ table
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def compute_token_states(model: str, texts: list[str]) -> np.ndarray:
    """Run an ONNX model, and return its output vector for each token of `texts`, scaled to unit length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"))
    states = []
    # Texts of equal length need no padding.
    token_ids = sorted((encoding.ids for encoding in tokenizer.encode_batch_fast(texts)), key=len)
    for _, group in groupby(token_ids, len):
        equal_length = np.array(list(group))
        for ids in np.array_split(equal_length, 1 + len(equal_length) // 64):
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
            states.append(np.concatenate(session.run(None, inputs)[0]))
    vectors = np.concatenate(states)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def compute_tfidf(texts: list[str]) -> sparse.csr_matrix:
    """Return TF-IDF vectors of words and of the word pairs that occur in two or more texts."""
    return TfidfVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(texts)
