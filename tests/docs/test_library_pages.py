import re

import pytest

from tests.support.tools import ROOT


@pytest.mark.parametrize(
    ("page", "least"),
    [
        ("README.md", 1),
        ("docs/how-to/time.md", 4),
        ("docs/how-to/python.md", 4),
        ("docs/how-to/lifecycle.md", 2),
        ("docs/how-to/anomalies.md", 2),
    ],
)
def test_the_examples_run_and_their_assertions_hold(page, least):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert len(examples) >= least
    exec("\n".join(examples), {})
