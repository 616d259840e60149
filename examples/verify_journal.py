"""Checks a journal's hashes, and with public keys its signatures. It imports nothing of Tallyard's.

tallyard export journal.jsonl
python verify_journal.py journal.jsonl [PUBLIC_KEY.pem ...]
"""

import json
import sys
from base64 import b64decode
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_public_key


class Number(str):
    """Its digits stay as they were written."""


def canonical(value):
    if isinstance(value, dict):
        pairs = (f"{canonical(key)}:{canonical(value[key])}" for key in sorted(value))
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


journal, *key_files = map(Path, sys.argv[1:])
loaded = (load_pem_public_key(path.read_bytes()) for path in key_files)
keys = {key.public_bytes_raw()[:8].hex(): key for key in loaded}
heads, is_signed = {}, {}
with journal.open(encoding="utf-8", newline="\n") as lines:
    for line in lines:
        record = json.loads(line, parse_float=Number)
        pool, written, place = record["pool"], record["hash"], f"round {record['seq']}"
        key, signature = keys.get(record.pop("signed_by", "")), record.pop("signature", "")
        text = heads.get(pool, "") + canonical(record | {"hash": ""})
        if sha256(text.encode()).hexdigest() != written:
            sys.exit(f"{place} of pool {pool!r} does not match its hash")
        try:
            if key:
                key.verify(b64decode(signature), f"tallyard head {written}".encode())
        except InvalidSignature:
            sys.exit(f"{place} of pool {pool!r} does not match its signature")
        heads[pool], is_signed[pool] = written, bool(key)
if keys and not all(is_signed.values()):
    sys.exit("a pool's last round is signed by none of these keys")
print(",".join(heads[pool] for pool in sorted(heads)))
