"""The part of a Schema Registry's REST API that serializers use, in memory, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class SmallRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.requests = [], {}, []
        self.authorization = None
        self.failures = 0
        """So many of the next requests get a 500."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, body):
        match [unquote(part) for part in path.strip("/").split("/")], body:
            case ["subjects", subject, "versions"], dict():
                if body not in self.schemas:
                    self.schemas.append(body)
                schema_id = self.schemas.index(body) + 1
                if schema_id not in self.subjects.setdefault(subject, []):
                    self.subjects[subject].append(schema_id)
                return 200, {"id": schema_id}
            case ["subjects", subject, "versions", version], None:
                schema_id = self.subjects[subject][int(version) - 1]
                named = {"subject": subject, "version": int(version), "id": schema_id}
                return 200, self.schemas[schema_id - 1] | named
            case ["schemas", "ids", number], None:
                if int(number) >= 2**31:  # The server's router takes only a Java int.
                    return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
                if 0 < int(number) <= len(self.schemas):
                    return 200, self.schemas[int(number) - 1]
                return 404, {"error_code": 40403, "message": "Schema not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        registry.requests.append(self.path)
        if registry.failures:
            registry.failures -= 1
            status, answer = 500, {"error_code": 50001, "message": "Error in the backend datastore"}
        elif registry.authorization not in (None, self.headers["Authorization"]):
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        else:
            status, answer = registry.answer(urlsplit(self.path).path, json.loads(data or "null"))
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
