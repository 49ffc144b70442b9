"""Serves a folder on 127.0.0.1 by ranges, each request after a delay. It prints its port; /sent gives its log."""

import json
import os
import re
import sys
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder: Path, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.delay = folder, delay
        self.sent: list[tuple[float, int, int]] = []
        """When each request came, and the offset and length of its answer."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Server

    def do_GET(self) -> None:
        if self.path == "/sent":
            body, self.server.sent = json.dumps(self.server.sent).encode(), []
            self.respond(200, {"Content-Length": len(body)})
            self.wfile.write(body)
            return
        began, path = time.time(), self.server.folder / os.path.basename(self.path)
        time.sleep(self.server.delay)
        if not path.is_file():
            self.respond(404, {"Content-Length": 0})
            return
        status = path.stat()
        headers = {"ETag": f'"{status.st_mtime_ns}"', "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
        start, stop = 0, status.st_size
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start, stop = int(asked[1]), min(int(asked[2]) + 1, stop)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
        self.respond(206 if asked else 200, headers | {"Content-Length": stop - start, "Accept-Ranges": "bytes"})
        count = stop - start if self.command == "GET" else 0
        self.server.sent.append((began, start, count))
        if count:
            with path.open("rb") as file:
                self.connection.sendfile(file, start, count)

    do_HEAD = do_GET

    def respond(self, code: int, headers: dict) -> None:
        self.send_response_only(code)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client may hang up
            super().handle()


if __name__ == "__main__":
    server = Server(Path(sys.argv[1]), float(sys.argv[2]))
    print(server.server_port, flush=True)
    server.serve_forever()
