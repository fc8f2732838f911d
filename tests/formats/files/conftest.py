import pytest

from tests.support.files import read_rows, write_file


@pytest.fixture
def read_file(tmp_path):
    """Write `content` to a file called `name`, and return its rows."""
    return lambda name, content, **options: read_rows(write_file(tmp_path / name, content), **options)
