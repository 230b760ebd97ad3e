import pytest

from tests import stores


@pytest.fixture(scope="session", params=["s3", "gs"])
def server(request):
    with stores.serve(request.param) as running:
        yield running


@pytest.fixture
def bucket(server):
    return server.new_bucket()
