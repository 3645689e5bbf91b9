import pytest

from support.speech import Corpus


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path)
