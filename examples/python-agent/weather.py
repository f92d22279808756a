"""Stands in for a public page and for an API that wants a key."""

import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Weather(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/cities":
            self.answer(200, "Lima Oslo Pune Suva")
        elif not self.path.startswith("/api/forecast/"):
            self.answer(404, "not found")
        elif self.headers["Authorization"] != f"Bearer {os.environ['WEATHER_KEY']}":
            self.answer(401, "wrong key")
        else:
            self.answer(200, "sunny")

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 9420), Weather)
print(f"The weather is at http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
