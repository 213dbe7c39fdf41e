import pytest

from tests.replicas.sample_ledger import write_sample


@pytest.fixture
def sample_url(tmp_path):
    url = f"sqlite:///{tmp_path / 'sample.db'}"
    write_sample(url)
    return url
