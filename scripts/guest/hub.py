"""A slow stand-in for the Hugging Face Hub, over TLS on loopback. Every repository has the same files."""

import hashlib
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

CERTIFICATE = Path(__file__).with_name("hub.crt")
TOKEN = "hf_guest"
PIECES = 50


class Hub(HTTPServer):
    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = files
        self.download_seconds = 0.0
        self.endpoint = f"https://localhost:{self.server_port}"
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(CERTIFICATE, CERTIFICATE.with_suffix(".key"))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, path: str) -> bytes:
        if "/revision/" in path:
            return json.dumps({"sha": "a" * 40}).encode()
        if "/tree/" in path:
            return json.dumps([describe(name, content) for name, content in self.files.items()]).encode()
        return self.files[Path(path).name]


def describe(name: str, content: bytes) -> dict[str, object]:
    oid = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
    return {"type": "file", "path": name, "size": len(content), "oid": oid}


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def do_GET(self) -> None:
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.send_error(401)
            return
        body = self.server.answer(self.path)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        pieces = PIECES if self.path.endswith(".safetensors") else 1
        for piece in range(pieces):
            time.sleep(self.server.download_seconds / PIECES)
            self.wfile.write(body[len(body) * piece // pieces : len(body) * (piece + 1) // pieces])

    def log_message(self, format: str, *args: object) -> None:
        pass
