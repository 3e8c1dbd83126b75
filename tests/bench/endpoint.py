"""An HTTP endpoint that appends each request's body to a file."""

import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def start(file: Path, servers: ExitStack) -> str:
    class Appender(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            with file.open("ab") as bodies:
                bodies.write(self.rfile.read(int(self.headers["Content-Length"])))
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Appender))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    servers.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}/"
