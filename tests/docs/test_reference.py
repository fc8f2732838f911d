import pytest

from docs.generate_reference import DOCS_DIRECTORY, GENERATOR_BY_PAGE


@pytest.mark.parametrize("page", GENERATOR_BY_PAGE)
def test_the_generated_reference_is_current(page):
    actual_lines = (DOCS_DIRECTORY / page).read_text("utf-8").splitlines()
    expected_lines = GENERATOR_BY_PAGE[page]().splitlines()
    assert actual_lines == expected_lines, f"docs/{page} is stale: run `python docs/generate_reference.py`"
