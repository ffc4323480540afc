"""A loopback file server that can delay, truncate or fail its responses."""

import hashlib
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.server.directory / self.path.lstrip("/").partition("?")[0]
        content = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        # The headers that huggingface_hub requires.
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header(
            *(("ETag", hashlib.sha256(content).hexdigest()) if content else ("X-Error-Code", "EntryNotFound"))
        )
        self.end_headers()
        return content

    def do_GET(self):
        self.server.downloads.append(self.path)
        self.server.user_agents.append(self.headers["User-Agent"])
        if self.server.error_codes:
            self.send_error(self.server.error_codes.pop(0))
            return
        content = self.do_HEAD()
        time.sleep(self.server.delay_seconds)
        self.wfile.write(content[: len(content) // 2] if self.server.truncates else content)

    def log_message(self, *_):
        pass


@contextmanager
def serve_directory(directory):
    directory.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.directory, server.url = directory, f"http://127.0.0.1:{server.server_port}"
        server.downloads, server.truncates, server.delay_seconds = [], False, 0
        server.user_agents, server.error_codes = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
