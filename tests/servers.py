"""Servers on 127.0.0.1 that count requests and inject faults: one for a folder, and a proxy for an S3 server."""

import hashlib
import http.client
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass
class Request:
    method: str
    target: str  # as sent, with the query
    headers: dict  # names in lower case
    body: bytes
    sent: int = 0  # bytes of the response's body

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return self.target.partition("?")[2]


@dataclass
class Response:
    status: int
    headers: dict  # names in lower case
    body: bytes = b""
    stop_at: int | None = None  # only so much of the body is sent
    stalls: bool = False  # and the connection then stays open


# A fault takes a request and the function that would answer it, and returns a response.


def status(code, body=b"", **headers):
    return lambda request, answer: Response(code, dict(headers), body)


def cut(request, answer):
    response = answer(request)
    response.stop_at = len(response.body) // 2
    return response


def stall(request, answer):
    response = cut(request, answer)
    response.stalls = True
    return response


def ignore(*names):
    """The server does not see these headers of the request, such as "range" or "if-match"."""

    def fault(request, answer):
        headers = {name: value for name, value in request.headers.items() if name not in names}
        return answer(Request(request.method, request.target, headers, request.body))

    return fault


def omit(*names):
    """The client does not see these headers of the response, such as "etag"."""

    def fault(request, answer):
        response = answer(request)
        response.headers = {name: value for name, value in response.headers.items() if name not in names}
        return response

    return fault


def before(action):
    """Call `action` first, which may replace an object."""

    def fault(request, answer):
        action()
        return answer(request)

    return fault


@dataclass
class _Rule:
    fault: Callable
    method: str | None
    match: str
    skip: int
    times: float

    def fires(self, request):
        if self.method not in (None, request.method) or not re.search(self.match, unquote(request.target)):
            return False
        self.skip -= 1
        return -self.times <= self.skip < 0


class Server(ThreadingHTTPServer):
    """Answers with `answer(request)`, after `latency` seconds, and keeps the `requests`."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.latency, self.requests, self.closing = 0, [], threading.Event()
        self._answer, self._rules, self._lock = answer, [], threading.Lock()
        threading.Thread(target=self._serve, daemon=True).start()

    def inject(self, fault, *, method=None, match="", skip=0, times=float("inf")):
        """Apply a fault to the requests whose path and query hold the pattern `match`, but for the first `skip`."""
        self._rules.append(_Rule(fault, method, match, skip, times))

    def reset(self):
        """Forget the faults and the requests."""
        self._rules, self.requests = [], []

    def count(self, method=None):
        return sum(method in (None, request.method) for request in self.requests)

    @property
    def bytes_sent(self):
        return sum(request.sent for request in self.requests)

    def respond(self, request):
        answer = self._answer
        with self._lock:
            self.requests.append(request)
            for fault in [rule.fault for rule in self._rules if rule.fires(request)]:
                answer = lambda request, fault=fault, answer=answer: fault(request, answer)  # noqa: E731
        time.sleep(self.latency)
        return answer(request)

    def _serve(self):
        while not self.closing.is_set():
            self.handle_request()
        self.server_close()

    def close(self):
        self.closing.set()
        with suppress(OSError):
            socket.create_connection(self.server_address).close()

    def handle_error(self, request, client_address):
        with suppress(ConnectionError):  # a client may hang up
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(length := int(headers.get("content-length", 0)))
        if len(body) < length:
            raise ConnectionError
        request = Request(self.command, self.path, headers, body)
        response = self.server.respond(request)
        self.send_response_only(response.status)
        if "transfer-encoding" not in response.headers and (response.body or "content-length" not in response.headers):
            response.headers["content-length"] = len(response.body)
        for name, value in response.headers.items():
            self.send_header(name, value)
        body = b"" if self.command == "HEAD" else response.body[: response.stop_at]
        request.sent = len(body)
        self.end_headers()
        self.wfile.write(body)
        if response.stalls:
            self.server.closing.wait()
        self.close_connection |= response.stop_at is not None

    do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = do_GET

    def log_message(self, *_):
        pass


class WebServer(Server):
    """Serves a folder, with ranges and ETags."""

    def __init__(self, folder):
        self.folder = Path(folder)
        super().__init__(self._read)

    def url(self, name):
        return f"{self.endpoint}/{name}"

    def put(self, name, data):
        """Serve bytes, or a copy of a file, and return the URL."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (new := self.folder / ".new").write_bytes(_to_bytes(data))
        new.replace(path)
        return self.url(name)

    def _read(self, request):
        path = self.folder / request.path.lstrip("/")
        if request.method not in ("GET", "HEAD"):
            return Response(405, {})
        if not path.is_file():
            return Response(404, {})
        with open(path, "rb") as file:
            stat = os.fstat(file.fileno())
            tag = hashlib.md5(repr((stat.st_ino, stat.st_size, stat.st_mtime_ns)).encode()).hexdigest()
            headers = {"etag": f'"{tag}"', "last-modified": formatdate(stat.st_mtime, usegmt=True)}
            headers["accept-ranges"] = "bytes"
            if request.headers.get("if-match", headers["etag"]) != headers["etag"]:
                return Response(412, {})
            if request.method == "HEAD":
                return Response(200, headers | {"content-length": stat.st_size})
            if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))):
                return Response(200, headers, file.read())
            start, last = int(asked[1]), min(int(asked[2] or stat.st_size), stat.st_size - 1)
            if start > last:
                return Response(416, {"content-range": f"bytes */{stat.st_size}"})
            headers["content-range"] = f"bytes {start}-{last}/{stat.st_size}"
            return Response(206, headers, os.pread(file.fileno(), last + 1 - start, start))


class Proxy(Server):
    """Passes requests on unchanged, so that their signatures hold."""

    def __init__(self, upstream):
        assert urlsplit(upstream).hostname == "127.0.0.1"
        self._port = urlsplit(upstream).port
        super().__init__(self._forward)

    def _forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request(request.method, request.target, request.body or None, request.headers)
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            for name in ("connection", "transfer-encoding"):
                headers.pop(name, None)
            return Response(response.status, headers, response.read())
        finally:
            connection.close()


class Bucket(Proxy):
    """A new bucket behind a proxy. The methods here go round the proxy, through boto3, and are not counted."""

    def __init__(self, client):
        super().__init__(client.meta.endpoint_url)
        self.client, self.name = client, f"b{os.urandom(6).hex()}"
        client.create_bucket(Bucket=self.name)

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def put(self, key, data):
        """Upload bytes, a file or a folder, and return the URL."""
        if not isinstance(data, bytes) and os.path.isdir(data):
            for path in filter(Path.is_file, Path(data).rglob("*")):
                self.put(f"{key}/{path.relative_to(data)}", path)
        else:
            self.client.put_object(Bucket=self.name, Key=key, Body=_to_bytes(data))
        return self.url(key)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(each["Key"] for page in pages for each in page.get("Contents", []))

    def unfinished_uploads(self):
        return [each["Key"] for each in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])]


def start_moto():
    """Start an S3 emulator in this process, and return its endpoint."""
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.port}"


def connect_boto3(endpoint):
    import boto3
    from botocore.config import Config

    config = Config(signature_version="s3v4", request_checksum_calculation="when_required")
    return boto3.Session().client("s3", endpoint_url=endpoint, region_name="us-east-1", config=config)


def _to_bytes(data):
    return data if isinstance(data, bytes) else Path(data).read_bytes()
