"""Makes obstore's clients, with our time-outs and retries, also in a forked process."""

from __future__ import annotations

import base64
import importlib.util
import os
import re
import shutil
import sys
import tempfile
import threading
from datetime import timedelta
from typing import Any
from urllib.parse import unquote_to_bytes

from tensorprep import __version__
from tensorprep.io.storage import credentials
from tensorprep.io.storage.urls import Url
from tensorprep.model.errors import ResourceError, UsageError

_NATIVE = "obstore._obstore"
_import_lock, _is_inherited = threading.Lock(), False


def read_timeout() -> float:
    """Return the seconds for which a server may be silent."""
    text = os.environ.get("TENSORPREP_REMOTE_TIMEOUT") or "20"
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 86_400:
        raise UsageError(f"TENSORPREP_REMOTE_TIMEOUT is '{text}'.", hint="Give a number of seconds, up to 86400.")
    return float(text)


def make_web_client(base: str, login: str, query: str) -> Any:
    # A range is one of the stored bytes, so they must not be compressed on the way.
    headers = {"Accept-Encoding": "identity"}
    if login:
        pair = unquote_to_bytes(login if ":" in login else f"{login}:")
        headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    options = _network_options(0, default_headers=headers, allow_http=base.startswith("http:"))
    return _import_stores().HTTPStore(f"{base}?{query}" if query else base, **options)


def make_bucket_client(root: Url, upload_seconds: float) -> Any:
    if not re.fullmatch(r"[\w$.-]+", root.user + root.host, re.ASCII):
        raise UsageError(f"{root.root!r} is not the name of a bucket.", hint="Globs work only after that name.")
    credentials.require_plain_settings()
    stores, options = _import_stores(), _network_options(upload_seconds, allow_http=True)
    if root.kind == "s3":
        return stores.S3Store(root.host, **credentials.s3_options(root.host, read_timeout() / 4), **options)
    if root.kind == "gs":
        return stores.GCSStore(root.host, **credentials.gcs_options(), **options)
    container, account = (root.user, root.host.partition(".")[0]) if root.user else (root.host, "")
    return stores.AzureStore(container, **credentials.azure_options(account), **options)


def _network_options(upload_seconds: float, **client_options: Any) -> dict[str, Any]:
    """Only silence is timed, not a whole transfer. To obstore a server is also silent while it takes an upload."""
    unit = timedelta(seconds=read_timeout())
    silence = unit + timedelta(seconds=upload_seconds)
    client_options |= {
        "timeout": timedelta(days=365),
        "read_timeout": silence,
        "connect_timeout": unit / 4,
        "user_agent": f"tensorprep/{__version__}",
    }
    # The pauses are random, and add up to a few seconds.
    backoff = {"init_backoff": unit / 200, "max_backoff": unit / 10, "base": 2}
    retries = {"max_retries": 10, "retry_timeout": silence * 1.5, "backoff": backoff}
    return {"client_options": client_options, "retry_config": retries}


def _import_stores() -> Any:
    global _is_inherited
    with _import_lock:
        if _is_inherited:
            _load_copy()
            _is_inherited = False
        try:
            return importlib.import_module("obstore.store")
        except ImportError:
            raise UsageError("URLs need obstore.", hint="Install it with pip install 'tensorprep[remote]'.") from None


def _load_copy() -> None:
    """Import obstore anew, from a copy of its library.

    The library starts its threads once. A forked process has none of them, and a request there would wait for ever.
    """
    library = str(sys.modules[_NATIVE].__file__)
    try:
        with tempfile.TemporaryDirectory() as folder:
            spec = importlib.util.spec_from_file_location(_NATIVE, shutil.copy(library, folder))
            assert spec and spec.loader
            for name in [name for name in sys.modules if name.partition(".")[0] == "obstore"]:
                del sys.modules[name]
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            module.__file__ = library  # for a further fork
            sys.modules[_NATIVE] = module
    except (OSError, ImportError) as error:
        raise ResourceError(
            f"a forked process needs its own copy of obstore, which cannot be loaded: {error}.",
            hint="Set TMPDIR to a folder where programs may run, or start workers with 'spawn'.",
        ) from None


def _after_fork() -> None:
    global _import_lock, _is_inherited
    _import_lock, _is_inherited = threading.Lock(), _NATIVE in sys.modules


os.register_at_fork(after_in_child=_after_fork)
