"""Embed the one-line descriptions of Debian's packages in eight sections, with all-MiniLM-L6-v2.

Usage: python examples/embed_packages.py packages.npz
"""

import subprocess
import sys
from email import message_from_string

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
SECTIONS = {"database", "editors", "fonts", "games", "graphics", "mail", "math", "sound"}


def embed_texts(texts: list[str]) -> np.ndarray:
    """Return the mean-pooled embedding of each text. Texts of similar length are batched together."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(48)
    tokenizer.enable_padding()
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    vectors = np.empty((len(texts), 384), np.float32)
    for rows in np.array_split(np.argsort([len(text) for text in texts]), 1 + len(texts) // 64):
        encodings = tokenizer.encode_batch([texts[row] for row in rows])
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        vectors[rows] = (states * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)
    return vectors


def main(output_path: str) -> None:
    index = subprocess.check_output(["apt-cache", "dumpavail"], encoding="utf-8")
    entries = map(message_from_string, index.split("\n\n"))
    packages = [entry for entry in entries if entry["Section"] in SECTIONS]
    if not packages:
        sys.exit("apt's package index is empty: run apt-get update")
    names, sections = ([package[field] for package in packages] for field in ("Package", "Section"))
    texts = [(package["Description"] or package["Description-en"]).splitlines()[0] for package in packages]
    np.savez(output_path, points=embed_texts(texts), names=names, sections=sections, texts=texts)


if __name__ == "__main__":
    main(*sys.argv[1:])
