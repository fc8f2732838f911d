import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import stream_coreset

SMALL_CSV_KERNELS = {
    "_accept_candidates",
    "_accumulate_distance",
    "_copy_rows",
    "_iterate_kmeans",
    "_run_counting_sort",
    "accumulate_column_statistics",
    "compute_all_distances",
    "fill_tiles",
    "find_cost_threshold",
    "find_two_nearest",
    "move_centers_to_means",
    "sum_products",
    "transform_centers",
    "unscale_distances",
}


def list_signatures(*arguments, **environment):
    command = [sys.executable, "-m", "tests.support.list_kernels", *arguments]
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    return dict(json.loads(output.splitlines()[-1]))


def test_a_small_csv_compiles_only_its_kernels_and_each_once(tmp_path):
    path, points = tmp_path / "small.csv", np.random.default_rng(0).normal(size=(100, 4))
    np.savetxt(path, points, delimiter=",", header="a,b,c,d", comments="")
    # An empty cache, since a cached kernel does not load the kernels that it calls.
    cache = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": str(tmp_path)}
    signatures = list_signatures("summarize", str(path), "-k", "4", **cache)
    assert {name: len(found) for name, found in signatures.items()} == dict.fromkeys(SMALL_CSV_KERNELS, 1)


def test_signatures_of_a_kernel_differ_in_floating_point_types():
    signatures = list_signatures()
    assert len(signatures["find_two_nearest_streaming"]) == 4
    for name, found in signatures.items():
        assert len({tuple(re.findall(r"float\d+", signature)) for signature in found}) == len(found), name


def test_kernels_do_not_use_the_power_operator():
    """Numba compiles it once, with the `fastmath` of the first kernel, so rounding would vary by install."""
    kernels = [
        node
        for path in Path(stream_coreset.__file__).parent.rglob("*.py")
        if "_kernel" in (source := path.read_text()) or "@kernel" in source
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef) and any("kernel" in ast.unparse(d) for d in node.decorator_list)
    ]
    assert len(kernels) > 50
    assert [node.name for node in kernels if any(isinstance(n, ast.Pow) for n in ast.walk(node))] == []
