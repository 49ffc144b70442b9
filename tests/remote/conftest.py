import os

import pytest
from servers import Bucket, WebServer, connect_boto3, start_moto


@pytest.fixture(scope="session")
def s3_client():
    """boto3's client of moto, or of the real server that `make test-s3` starts."""
    return connect_boto3(os.environ.get("TENSORPREP_TEST_S3") or start_moto())


@pytest.fixture
def bucket(s3_client, monkeypatch):
    server = Bucket(s3_client)
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    yield server
    server.close()


@pytest.fixture
def web(tmp_path_factory):
    server = WebServer(tmp_path_factory.mktemp("web"))
    yield server
    server.close()
