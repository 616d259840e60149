"""`python -m tallyard.formats.release`: keeps each changed schema as its next released version."""

import json

from tallyard.formats import schemas


def unreleased() -> list[str]:
    kept = {schemas.fingerprint(schema) for schema in schemas.released().values()}
    stems = schemas.messages()
    return [stem for stem in stems if schemas.fingerprint(schemas.standalone(stem)) not in kept]


def main() -> None:
    schemas.RELEASED.mkdir(exist_ok=True)
    for stem in unreleased():
        earlier = [
            int(path.stem.rpartition("v")[2]) for path in schemas.RELEASED.glob(f"{stem}.v*")
        ]
        path = schemas.RELEASED / f"{stem}.v{max(earlier, default=0) + 1}.avsc"
        path.write_text(json.dumps(schemas.standalone(stem), separators=(",", ":")) + "\n", "utf-8")
        print(path)


if __name__ == "__main__":
    main()
