import json

import pytest

from tallyard.errors import TallyardError
from tallyard.formats.json_lines import event_lines

EVENTS = [{"type": "release", "claim": 'a ] " {'}, {"type": "tick", "pool": "b", "time": 5}]
FIRST, SECOND = map(json.dumps, EVENTS)


def read(tmp_path, text):
    (tmp_path / "events.json").write_bytes(text.encode())
    return list(event_lines(tmp_path / "events.json"))


@pytest.mark.parametrize(
    ("text", "starts"),
    [
        (json.dumps(EVENTS, indent=2), [2, 6]),
        ("\ufeff" + json.dumps(EVENTS, indent="\t").replace("\n", "\r\n\r\n"), [3, 11]),
        (f"[{FIRST},\n {SECOND}]", [1, 2]),
        (f"[\n{FIRST}\n]\n[\n]\n{SECOND}", [2, 6]),
        ("\n".join(json.dumps(event, indent=1) for event in EVENTS), [1, 5]),
        (f"{FIRST}\n{SECOND}", [1, 2]),
        (f"{FIRST}\n{SECOND}".replace(", ", ",\n "), [1, 3]),
        (f"{FIRST}\n{SECOND}".replace(", ", "\n, "), [1, 3]),
        (f"{FIRST}\n{json.dumps(EVENTS[1:], indent=2)}", [1, 3]),
        (f"{FIRST}\n[{SECOND}\n]", [1, 2]),
        (f"{FIRST}\n{json.dumps(EVENTS[1], indent=2)}", [1, 2]),
    ],
)
def test_each_event_comes_with_the_line_that_it_starts_on(tmp_path, text, starts):
    found = read(tmp_path, text)
    assert [(n, json.loads(line)) for n, line in found] == list(zip(starts, EVENTS, strict=True))


def test_a_cut_line_of_json_lines_does_not_swallow_the_next(tmp_path):
    assert read(tmp_path, f'{{"type":\n{SECOND}') == [(1, '{"type":'), (2, SECOND)]


@pytest.mark.parametrize("rest", [f"{SECOND}\n]", ",]", ","])
def test_a_broken_array_is_refused_with_its_line(tmp_path, rest):
    with pytest.raises(TallyardError, match=r"events\.json line 4: not JSON"):
        read(tmp_path, f"[\n\n{FIRST}\n{rest}")


def test_a_line_cut_anywhere_leaves_the_others_as_they_are(tmp_path):
    whole = json.dumps([{"type": "claim", "resources": {"cpu": 1}, "claim": '}"'}, EVENTS[1]])
    for text in (whole, whole[1 : whole.index(SECOND) - 2]):
        for end in range(2, len(text)):
            lines = [FIRST, text[:end].strip(), SECOND, FIRST]
            assert read(tmp_path, "\n".join(lines)) == list(enumerate(lines, 1))


@pytest.mark.parametrize("broken", ['{"type": "tick",\n"time" 5}', f"[{SECOND},\n]", "[\n,"])
def test_a_broken_value_after_json_lines_is_refused_with_its_line(tmp_path, broken):
    with pytest.raises(TallyardError, match=r"events\.json line 3: not JSON"):
        read(tmp_path, f"{FIRST}\n{broken}")
