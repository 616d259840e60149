"""`python -m tallyard.formats.release`, in a checkout: run it after any change to schemas/.

It keeps each changed schema as its next released version, and writes the message reference anew.
"""

import json

from tallyard.formats import reference, schemas


def unreleased() -> list[str]:
    kept = {schemas.fingerprint(schema) for schema in schemas.released().values()}
    stems = schemas.messages()
    return [stem for stem in stems if schemas.fingerprint(schemas.standalone(stem)) not in kept]


def keep_changed_schemas() -> None:
    schemas.RELEASED.mkdir(exist_ok=True)
    for stem in unreleased():
        earlier = [
            int(path.stem.rpartition("v")[2]) for path in schemas.RELEASED.glob(f"{stem}.v*")
        ]
        path = schemas.RELEASED / f"{stem}.v{max(earlier, default=0) + 1}.avsc"
        path.write_text(json.dumps(schemas.standalone(stem), separators=(",", ":")) + "\n", "utf-8")
        print(path)


if __name__ == "__main__":
    keep_changed_schemas()
    reference.PAGE.write_text(reference.refreshed(reference.PAGE.read_text("utf-8")), "utf-8")
