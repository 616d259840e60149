"""Confluent's framing: a zero byte, a schema's id in a registry, then the Avro body."""

import json
import os
import time
from base64 import b64encode
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from tallyard.errors import TallyardError
from tallyard.formats.avro.layout import Layout, Unreadable, layout_for
from tallyard.formats.json_form import shorten
from tallyard.formats.schemas import Schema
from tallyard.formats.wire import CONFLUENT, HEADER_SIZE, UnknownSchema, layout_of, no_source_for

AUTH_VARIABLE = "TALLYARD_SCHEMA_REGISTRY_AUTH"

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_TIMEOUT_S = 5
_RETRY_SECONDS = (0.1, 0.3, 0.9)
_MOST_BYTES = 2**22
_MOST_REFERENCES = 128
_MOST_LAYOUTS = 1024
_NO_SUCH_SCHEMA = (40401, 40402, 40403)


class RegistryUnavailable(TallyardError):
    """The registry gave no usable answer. That says nothing of the message: try it again."""


class Registry:
    """A Schema Registry. It is asked once for each schema, and the call blocks."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise TallyardError("the schema registry's address must be like http://host:8081")
        login, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._login = unquote(login) or os.environ.get(AUTH_VARIABLE, "")
        self._layouts: dict[int, Layout] = {}
        self._headers: dict[tuple[str, bytes], bytes] = {}

    def find(self, header: bytes) -> Layout:
        if not header.startswith(CONFLUENT):
            raise no_source_for(header)
        # Ids are positive Java ints. For any other, a registry's answer looks like an outage.
        if (schema_id := int.from_bytes(header[1:], signed=True)) < 1:
            raise Unreadable(f"no schema registry gives the id {schema_id}")
        if schema_id not in self._layouts:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            *references, schema = self._fetch(f"/schemas/ids/{schema_id}", set())
            self._layouts[schema_id] = layout_for(schema, references)
        return self._layouts[schema_id]

    def reframe(self, encoded: bytes, topic: str) -> bytes:
        """Gives what `wire.encode` made Confluent's header in place of its own."""
        key = topic, encoded[:HEADER_SIZE]
        if key not in self._headers:
            schema = layout_of(encoded)[0].schema
            # A topic holds several kinds of message, so each has a subject of its own.
            subject = quote(f"{topic}-{schema['namespace']}.{schema['name']}", safe="")
            answer = self._ask(f"/subjects/{subject}/versions", {"schema": json.dumps(schema)})
            if type(answer.get("id")) is not int or not 0 <= answer["id"] < 2**31:
                raise self._unavailable("its answer has no schema id")
            self._headers[key] = CONFLUENT + answer["id"].to_bytes(4)
        return self._headers[key] + encoded[HEADER_SIZE:]

    def _fetch(self, path: str, seen: set[str]) -> list[Schema]:
        """The schemas that this one refers to, and last itself."""
        seen.add(path)
        answer, found = self._ask(path), []
        if answer.get("schemaType", "AVRO") != "AVRO" or len(seen) > _MOST_REFERENCES:
            raise Unreadable(f"the registry's {shorten(path)} is not Avro, or has too many parts")
        try:
            for reference in answer.get("references") or ():
                subject, version = quote(reference["subject"], safe=""), int(reference["version"])
                if (inner := f"/subjects/{subject}/versions/{version}") not in seen:
                    found += self._fetch(inner, seen)
            return [*found, json.loads(answer["schema"])]
        except (KeyError, TypeError):
            raise self._unavailable("its answer holds no schema") from None
        except (ValueError, RecursionError):
            raise Unreadable(f"the registry's {shorten(path)} is not valid Avro") from None

    def _ask(self, path: str, body: object = None) -> dict[str, Any]:
        for pause in _RETRY_SECONDS:
            try:
                return self._ask_once(path, body)
            except RegistryUnavailable:
                time.sleep(pause)
        return self._ask_once(path, body)

    def _ask_once(self, path: str, body: object) -> dict[str, Any]:
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, {"Content-Type": _MEDIA_TYPE})
        if self._login:
            secret = b64encode(self._login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {secret}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                return _object(response.read(_MOST_BYTES))
        except HTTPError as error:
            with error:
                raise self._refusal(error, path) from None
        except (OSError, HTTPException, ValueError) as error:
            raise self._unavailable(getattr(error, "reason", error)) from None

    def _refusal(self, error: HTTPError, path: str) -> TallyardError:
        try:
            answer = _object(error.read(_MOST_BYTES))
        except (OSError, HTTPException):
            answer = {}
        # A bare 404 comes from a wrong address, which must not turn good events into rejects.
        if answer.get("error_code") in _NO_SUCH_SCHEMA:
            return UnknownSchema(f"the schema registry has no {shorten(path)}")
        if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return self._unavailable(f"it refused the login; set {AUTH_VARIABLE}=user:password")
        return self._unavailable(f"{error.code} {answer.get('message', error.reason)}")

    def _unavailable(self, cause: object) -> RegistryUnavailable:
        return RegistryUnavailable(f"cannot use the schema registry {self.url}: {shorten(cause)}")


def _object(data: bytes) -> dict[str, Any]:
    try:
        found = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}
