import pytest

from tests.export.shelf import zoo


@pytest.fixture
def shelf(tmp_path):
    return zoo(tmp_path)
