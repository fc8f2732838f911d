import re
import runpy

import huggingface_hub
import pytest

from tests.support.tools import ROOT, require_program


def test_exemplars_of_real_texts_come_from_their_clusters_topic(tmp_path, monkeypatch):
    require_program("apt-cache")
    example = runpy.run_path(str(ROOT / "examples" / "embed_packages.py"))
    try:
        for name in ("tokenizer.json", "onnx/model.onnx"):
            huggingface_hub.hf_hub_download(example["MODEL"], name)
    except Exception as error:
        pytest.skip(f"NOT TESTED: the model could not be downloaded: {error}")
    monkeypatch.chdir(tmp_path)
    try:
        example["main"]("packages.npz")
    except SystemExit as error:
        pytest.skip(f"NOT TESTED: {error}")
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/tutorials/embeddings.md").read_text("utf-8"), re.S
    )
    exec("\n".join(blocks), page := {})
    assert len(page["coreset"]) < len(page["points"]) / 2
    assert len(page["agree"]) == 36
    assert sum(page["agree"]) >= 29  # chance gives 6
