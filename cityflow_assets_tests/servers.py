"""Real servers on loopback, for tests."""

import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    """Serves a folder and, like TLC, answers 403 for a file that it lacks."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = Path(folder)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # (method, path), in order of arrival
        self.resume = threading.Event()
        self.pending = []

    def script(self, *answers):
        """Decide the next answers, one per request; after them the server behaves again.

        A number is that status, and bytes are a 200 with that body. "drop" hangs up without a word,
        "cut" hangs up halfway through the file, "stall" waits halfway until `resume` is set,
        and "unsized" sends the file without its length.
        """
        self.pending.extend(answers)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path))
        answer = self.server.pending.pop(0) if self.server.pending else None
        file = self.server.folder / path.lstrip("/")
        if isinstance(answer, int):
            self.send_error(answer)
        elif isinstance(answer, bytes):
            self.send_body(answer, None)
        elif answer != "drop":
            self.send_body(file.read_bytes(), answer) if file.is_file() else self.send_error(403)

    do_HEAD = do_GET

    def send_body(self, body, fault):
        self.send_response(200)
        if fault != "unsized":
            self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{zlib.crc32(body)}"')
        self.end_headers()
        if self.command == "HEAD":
            return
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            if fault == "stall":
                self.server.resume.wait()
            if fault != "cut":
                self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *args):
        pass


@contextmanager
def serve(folder):
    with FileServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.resume.set()
            server.shutdown()
