"""The settings of a bucket's client that obstore does not take from the environment by itself.

Without credentials obstore would ask a cloud's metadata service, and on any other machine wait for it in vain. So
requests then go unsigned, which suits public buckets. `AWS_SKIP_SIGNATURE=false` and its like choose the service.
"""

from __future__ import annotations

import configparser
import os
import re
from datetime import timedelta
from typing import Any

from tensorprep.model.errors import RemoteError, UsageError

Options = dict[str, Any]

_AWS_SOURCES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_BOTO3_FIELDS = {"role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"}
_GOOGLE_SOURCES = (
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "GOOGLE_BEARER_TOKEN",
)
_AZURE_SOURCES = (
    *(f"AZURE_STORAGE_{name}" for name in ("ACCOUNT_KEY", "ACCESS_KEY", "SAS_KEY", "SAS_TOKEN", "TOKEN")),
    *("AZURE_CLIENT_ID", "AZURE_STORAGE_CLIENT_ID", "AZURE_USE_AZURE_CLI", "AZURE_STORAGE_USE_EMULATOR"),
)
_CONNECTION_FIELDS = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}


def list_settings() -> tuple[tuple[str, str], ...]:
    """Return the variables that a client depends on."""
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_")))


def require_plain_settings() -> None:
    """obstore panics at what no URL or header may hold, such as the line ending of a file from Windows."""
    for name, value in list_settings():
        if re.search(r"(KEY_ID|ACCESS_KEY|TOKEN|REGION|ENDPOINT|URL|URL_S3|ACCOUNT_NAME)$", name) and re.search(
            r"[^!-~]", value
        ):
            raise UsageError(f"{name} holds a space, a line ending or another odd character.", hint="Set it again.")


def _getenv(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def _signing(cloud: str, *, has_credentials: bool) -> Options:
    chosen = _getenv(f"{cloud}_SKIP_SIGNATURE").lower()
    return {"skip_signature": chosen in ("1", "true", "on", "yes", "y") if chosen else not has_credentials}


def s3_options(bucket: str, timeout: float) -> Options:
    """As in AWS's own tools, variables come before the profile."""
    name = _getenv("AWS_PROFILE", "AWS_DEFAULT_PROFILE")
    profile = _read_profile(name)
    options = {} if _signing("AWS", has_credentials=True)["skip_signature"] else _find_aws_keys(name, profile)
    options |= _signing("AWS", has_credentials=bool(options or _getenv("AWS_ACCESS_KEY_ID", *_AWS_SOURCES)))
    region = _getenv("AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region") or "us-east-1"
    if endpoint := _getenv("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT") or profile.get("endpoint_url"):
        return options | {"region": region, "endpoint": _checked_endpoint(endpoint)}
    return options | {"region": find_region(f"https://s3.{region}.amazonaws.com/{bucket}", timeout) or region}


def _checked_endpoint(endpoint: str) -> str:
    if not endpoint.startswith(("http://", "https://")):
        raise UsageError("the endpoint of S3 is no URL.", hint="Begin AWS_ENDPOINT_URL with https:// or http://.")
    return endpoint.rstrip("/")


def find_region(bucket_url: str, timeout: float) -> str | None:
    """S3 names a bucket's region in any answer, also in a refusal, and obstore does not pass that on."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, build_opener

    try:
        response = build_opener().open(Request(bucket_url, method="HEAD"), timeout=timeout)
    except HTTPError as refusal:
        response = refusal
    except (OSError, ValueError, HTTPException):  # the request that follows will say what is wrong
        return None
    with response:
        return response.headers["x-amz-bucket-region"]


def _read_profile(name: str) -> dict[str, str]:
    config = _read_sections(_getenv("AWS_CONFIG_FILE") or "~/.aws/config")
    keys = _read_sections(_getenv("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    chosen = name or "default"
    found = [config.get(f"profile {chosen}"), config.get(chosen) if chosen == "default" else None, keys.get(chosen)]
    if name not in ("", "default") and all(section is None for section in found):
        raise UsageError(f"AWS has no profile '{name}' here.", hint="Change AWS_PROFILE, or run aws configure.")
    profile = {field: value for section in found for field, value in (section or {}).items()}
    # The endpoint of S3 alone is nested, in the profile or in the section of services that it names.
    nested = config.get(f"services {profile.get('services')}", profile).get("s3", "")
    for field, _, value in (line.partition("=") for line in nested.splitlines()):
        if field.strip() == "endpoint_url":
            profile["endpoint_url"] = value.strip()
    return profile


def _read_sections(path: str) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(os.path.expanduser(path), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):  # their text would quote a line
        raise RemoteError(f"{path} is not a valid file of profiles.", hint="See aws configure list.") from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _find_aws_keys(name: str, profile: dict[str, str]) -> Options:
    if _getenv("AWS_ACCESS_KEY_ID") or (not name and _getenv(*_AWS_SOURCES)):
        return {}
    if _BOTO3_FIELDS & profile.keys():
        return {"credential_provider": _ask_boto3(name or "default")}
    fields = ("access_key_id", "secret_access_key", "session_token")
    return {field: profile[f"aws_{field}"] for field in fields if profile.get(f"aws_{field}")}


def _ask_boto3(profile: str) -> Any:
    try:
        import boto3
    except ImportError:
        raise UsageError(
            f"the AWS profile '{profile}' signs in by a role, SSO or a program, which needs boto3.",
            hint="Install boto3.",
        ) from None
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        # boto3 hands out keys that are good for ten more minutes at least.
        provider = Boto3CredentialProvider(boto3.Session(profile_name=profile), ttl=timedelta(minutes=10))
        provider()
    except Exception as error:  # its text may quote a program's output
        raise RemoteError(
            f"the AWS profile '{profile}' gave no credentials ({type(error).__name__}).",
            hint="Sign in again, as with aws sso login.",
        ) from None
    provider.config = {}  # the region is ours to find
    return provider


def gcs_options() -> Options:
    options: Options = {}
    folder = os.path.expanduser(_getenv("CLOUDSDK_CONFIG") or "~/.config/gcloud")
    login = f"{folder}/application_default_credentials.json"
    if not _getenv(*_GOOGLE_SOURCES) and os.path.isfile(login):
        options["application_credentials"] = login
    return options | _signing("GOOGLE", has_credentials=bool(options or _getenv(*_GOOGLE_SOURCES)))


def azure_options(account: str) -> Options:
    """`account` is that of the URL, if it names one."""
    fields = (each.strip().partition("=") for each in _getenv("AZURE_STORAGE_CONNECTION_STRING").split(";"))
    options = {_CONNECTION_FIELDS[name]: value for name, _, value in fields if name in _CONNECTION_FIELDS}
    if key := _getenv("AZURE_STORAGE_KEY"):
        options.setdefault("account_key", key)
    account = account or options.get("account_name") or _getenv("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")
    if account:
        options["account_name"] = account
    elif not _getenv("AZURE_STORAGE_USE_EMULATOR"):
        raise UsageError("an az:// URL does not name its storage account.", hint="Set AZURE_STORAGE_ACCOUNT_NAME.")
    has_credentials = bool({"account_key", "sas_key"} & options.keys() or _getenv(*_AZURE_SOURCES))
    return options | _signing("AZURE", has_credentials=has_credentials)
