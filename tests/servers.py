"""A loopback stand-in for the hub and the data archive."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class Server(ThreadingHTTPServer):
    """Serves `files` by path, and answers 403 to anything else.

    Like Zenodo, it also answers 403 to an HTTP library's default name. `troubles` holds what goes
    wrong for a path's next requests: a status, or `cut` for a connection that breaks midway.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.troubles = {}, [], {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, repo, folder):
        for file in folder.iterdir():
            for revision in ("main", COMMIT):
                self.files[f"/{repo}/resolve/{revision}/{file.name}"] = file.read_bytes()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path, b"")
        nameless = self.headers["User-Agent"].lower().startswith("python-")
        status = 200 if self.path in self.server.files and not nameless else 403
        trouble = (self.server.troubles.get(self.path) or [None]).pop(0)
        self.send_response(trouble if isinstance(trouble, int) else status)
        if trouble == 429:
            self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body[: len(body) // 2] if trouble == "cut" else body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
