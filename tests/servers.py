"""A loopback stand-in for the hub and the data archive."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class Server(ThreadingHTTPServer):
    """Serves `files` by path, and answers 403 to anything else."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests = {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, repo, folder):
        for file in folder.iterdir():
            for revision in ("main", COMMIT):
                self.files[f"/{repo}/resolve/{revision}/{file.name}"] = file.read_bytes()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if self.path in self.server.files else 403)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
