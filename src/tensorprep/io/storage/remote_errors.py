"""Says in our words why a request failed.

obstore gives the cause only as text, which holds the whole URL and the server's answer. So none of it is quoted but
the status and the name of the error.
"""

from __future__ import annotations

import re
from http.client import responses

from tensorprep.io.storage.urls import Url

_CREDENTIALS = {
    "s3": ("AWS", "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
    "gs": ("GOOGLE", "GOOGLE_APPLICATION_CREDENTIALS"),
    "az": ("AZURE", "AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN"),
}
_AGAIN = "Try again later."
# A pattern in obstore's text, what happened, and the way out. The first that fits counts.
_CAUSES = (
    (r"NoSuchBucket|ContainerNotFound", "there is no such bucket", "Check its name, and the endpoint."),
    (
        r"redirect without LOCATION|AuthorizationHeaderMalformed|IllegalLocationConstraint|InvalidRegion",
        "the server points to another region or address",
        "For a bucket, set AWS_REGION to its region.",
    ),
    (r"RequestTimeTooSkewed", "the server refuses this machine's time", "Set its clock."),
    (r"status code: (5\d\d|429|408)", "the server kept failing", _AGAIN),
    (r"status code: 404", "it is not there", "Check the name, and that of the bucket."),
    (r"status code: \d", "the server refused the request", ""),
    (r"TooManyRedirects|kind: Redirect", "the server redirects in a circle, or from https to http", ""),
    (
        r"(?i)InvalidCertificate|certificate verif",
        "the server's certificate is not trusted",
        "Set SSL_CERT_FILE to the certificate of its authority.",
    ),
    (r"dns error", "the server's name is not known", "Check the address and the network."),
    (r"kind: Connect|ConnectError", "there is no connection to the server", "Check its address and the network."),
    (r"kind: Timeout|TimedOut", "the server timed out", "Try again, or raise TENSORPREP_REMOTE_TIMEOUT."),
    (r"MissingContentLength", "the server does not tell its size", "Download it with another tool."),
    (r"RangeNotSupported|NotPartial|UnexpectedRange|ContentRange", "the server ignored the range asked for", _AGAIN),
    (r"kind: (Interrupted|Request|Body|Decode)", "the connection kept being cut", _AGAIN),
    (r"Credential|Token|Missing\w*Key|Decode\w*Key|InvalidAccessKey", "the credentials are incomplete or invalid", ""),
    (r"", "the request or its answer is not valid", "Check the address, the endpoint and the credentials."),
)


def is_from_obstore(error: BaseException) -> bool:
    """It raises Python's own errors too, and each process may have its own copy of its classes."""
    return "Debug source:" in str(error) or "obstore" in type(error).__module__


def find_status(error: BaseException) -> int | None:
    found = re.search(r"status code: (\d{3})", str(error))
    return int(found[1]) if found else None


def ignored_range(error: BaseException) -> bool:
    return bool(re.search(r"RangeNotSupported|NotPartial|ContentRange", str(error))) or find_status(error) == 416


def was_cut(error: BaseException) -> bool:
    return "kind: Interrupted" in str(error) and "RetryError" not in str(error)


def explain(error: BaseException, root: Url, *, is_signed: bool) -> tuple[str, str]:
    """Return what happened, and a hint."""
    text, status = re.sub(r"https?://\S+", "", str(error)), find_status(error)
    cause, hint = next((cause, hint) for pattern, cause, hint in _CAUSES if re.search(pattern, text))
    if (status in (401, 403) and "TooSkewed" not in text) or "<Code>ExpiredToken" in text:
        cause, hint = "access is denied", _suggest_credentials(root, is_signed)
    if status:
        code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
        cause += f" ({status} {code[1] if code else responses.get(status, 'status')})"
    return f"{cause}.", hint


def _suggest_credentials(root: Url, is_signed: bool) -> str:
    if root.kind not in _CREDENTIALS:
        return "Check the login in the URL, or whether its signature has expired."
    cloud, variables = _CREDENTIALS[root.kind]
    if is_signed:
        return f"Check the name and the credentials. A public bucket may need {cloud}_SKIP_SIGNATURE=true."
    return f"No credentials were sent. Set {variables}; or {cloud}_SKIP_SIGNATURE=false for a cloud machine's own role."
