"""URLs, and the secrets that they may hold.

A password or a query is taken out of a URL as it enters the program, and is kept here for the client. All other code
sees only the clean URL, so it cannot print or store a secret.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tensorprep.io.storage.store import is_url
from tensorprep.model.errors import UsageError

WEB_SCHEMES = ("http", "https")
_ALIASES = {"s3a": "s3", "s3n": "s3", "gcs": "gs"} | dict.fromkeys(("azure", "abfs", "abfss", "wasb", "wasbs"), "az")
SCHEMES = (*WEB_SCHEMES, "s3", "gs", "az", *_ALIASES)

# A password may hold a slash. After a colon, only a port is known to be no password.
_PARTS = r"(?s)([^:]+)://(?:([^/?#]*|[^/?#:\[]*:(?!\d+/)[^@]*)@)?([^/?#]*)(.*)"
# These parameters give access to a file (S3, GCS, CloudFront, Azure) or ask for its bytes. Others may say which file.
_SAME_FILE = (
    r"(?i)x-(amz|goog)-.*|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy"
    r"|sig|s[eiprstv]|spr|srt|sip|sdd|sk([estv]|oid|tid)|download|dl|raw"
)
_MARK = r"query-[0-9a-f]{12}"
# A key follows a colon in the last parameter, unless that colon is in a time or a URL.
_KEY_AFTER_QUERY = r"(?<!T\d\d)(?<!T\d\d:\d\d):(?!//)[^&]*$"

_logins: dict[str, str] = {}  # by scheme and host
_queries: dict[str, str] = {}  # by the clean URL of a file, or of a folder that holds it


class Url(NamedTuple):
    scheme: str
    user: str
    host: str
    path: str  # empty, or from its first slash

    @classmethod
    def parse(cls, text: str) -> Url:
        match = re.fullmatch(_PARTS, text)
        assert match
        return cls(match[1].lower(), match[2] or "", match[3], match[4])

    @property
    def kind(self) -> str:
        """The usual name of the scheme."""
        return _ALIASES.get(self.scheme, self.scheme)

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host}"

    @property
    def root(self) -> str:
        return f"{self.scheme}://{self.user}@{self.host}" if self.user else self.origin

    def __str__(self) -> str:
        return self.root + self.path


def hide_secrets(text: str) -> str:
    """Return an address without its login and query, and keep those for the client. Other text is left as it is.

    A query that may choose the file leaves a digest before the host, so that two files never have one name.
    """
    if not is_url(text):
        return text
    url = Url.parse(text)
    if url.scheme not in WEB_SCHEMES:
        # Here a question mark is otherwise part of a name or a glob.
        if ":" in url.user or re.search(r"(?i)\?.*sig(nature)?=", url.path):
            raise UsageError(
                f"a URL of {url.origin} cannot hold a password, key or signature.",
                hint="Set credentials in the environment, or give a signed https:// URL.",
            )
        return str(url)
    if url.user and not re.fullmatch(_MARK, url.user):
        _logins[url.origin] = url.user
        url = url._replace(user="")
    path, _, query = re.sub(r"#[^:]*", "", url.path, count=1).partition("?")  # a fragment is never sent
    if not query:
        return url.root + path
    key = found[0] if (found := re.search(_KEY_AFTER_QUERY, query)) else ""
    query = query.removesuffix(key)
    choice = "&".join(
        each for each in query.split("&") if each and not re.fullmatch(_SAME_FILE, each.partition("=")[0])
    )
    if choice:
        import hashlib

        digest = hashlib.sha256(choice.encode(errors="replace")).hexdigest()
        url = url._replace(user=f"query-{digest[:12]}")
        _queries[url.root] = query
    else:
        _queries[url.root + path.rstrip("/")] = query
        for colon in re.finditer(":", path):  # FILE:KEY?QUERY
            _queries[url.root + path[: colon.start()].rstrip("/")] = query
    return url.root + path + key


def find_login(url: Url) -> str:
    """Return the `user:password` that came with a URL of this host, or nothing."""
    return _logins.get(url.origin, "")


def find_query(url: Url) -> str:
    """Return the query that came with this URL or with a folder above it, or nothing."""
    name = str(url)
    while name not in _queries and len(name) > len(url.root):
        name = name.rpartition("/")[0]
    return _queries.get(name, "")


class Secrets:
    """Pickled beside clean URLs, this brings their secrets to the process that unpickles it.

    It holds those that `paths` and the files within them need, or without `paths` all that this process knows.
    """

    def __init__(self, paths: Iterable[str] | None = None) -> None:
        if paths is None:
            self._tables = [_logins.copy(), _queries.copy()]
            return
        urls = [Url.parse(path) for path in paths if is_url(path)]
        names = (url.root if url.user else str(url).rstrip("/") for url in urls)
        self._tables = [
            {url.origin: login for url in urls if (login := find_login(url))},
            {name: query for name in names if (query := find_query(Url.parse(name)))},
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._tables = state["_tables"]
        _logins.update(self._tables[0])
        _queries.update(self._tables[1])
