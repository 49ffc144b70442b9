"""Keeps the suite, and the processes that it starts, from the user's cloud accounts and from every other machine."""

import os
import socket

# A port that is bound and never listens refuses connections, and no other program can take it.
_closed = socket.socket()
_closed.bind(("127.0.0.1", 0))
CLOSED_HOST = f"127.0.0.1:{_closed.getsockname()[1]}"
CLOSED_URL = f"http://{CLOSED_HOST}"

_CLOUD_PREFIXES = (
    "AWS_",
    "AZURE",
    "GOOGLE_",
    "GCE_",
    "CLOUDSDK_",
    "IDENTITY_",
    "MSI_",
    "SERVICE_ACCOUNT",
    "STORAGE_EMU",
)
_ENDPOINTS = (
    *("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_STS_ENDPOINT"),
    *("GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT", "AZURE_MSI_ENDPOINT", "AZURE_AUTHORITY_HOST"),
    *("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"),
)


def isolate():
    for name in list(os.environ):
        if name.startswith(_CLOUD_PREFIXES) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        dict.fromkeys(_ENDPOINTS, CLOSED_URL),
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), CLOSED_HOST),
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "127.0.0.1,localhost"),
        CLOUDSDK_CONFIG=os.devnull,
        AWS_ACCESS_KEY_ID="dummy-key-id",
        AWS_SECRET_ACCESS_KEY="dummy-secret-key",
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        GOOGLE_SKIP_SIGNATURE="true",
        AZURE_STORAGE_ACCOUNT_NAME="dummy",
    )
