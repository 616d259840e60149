"""Keeps each changed schema as its next released version. From then on it cannot change."""

import json

from tallyard.formats import schemas


def unreleased() -> list[str]:
    """The messages and envelopes whose schema differs from every released one."""
    kept = {schemas.fingerprint(schema) for schema in schemas.released().values()}
    stems = [*schemas.messages(), *(path.stem for path in schemas.ROOT.glob("storage/*.avsc"))]
    return [stem for stem in stems if schemas.fingerprint(schemas.standalone(stem)) not in kept]


def keep_changed_schemas() -> None:
    for stem in unreleased():
        path = schemas.RELEASED / f"{stem}.v{len(schemas.released_versions(stem)) + 1}.avsc"
        path.write_text(json.dumps(schemas.standalone(stem), separators=(",", ":")) + "\n", "utf-8")
    schemas.released.cache_clear()
