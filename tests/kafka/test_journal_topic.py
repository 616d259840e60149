import random

import pytest

from tallyard.formats.journal_topic import (
    CHUNK_BYTES,
    Checkpoint,
    Damaged,
    Snapshot,
    join,
    split,
    unpack,
)

WHOLE = random.Random(0).randbytes(2 * CHUNK_BYTES + 1)


def test_chunks_are_small_and_join_up():
    values = split(WHOLE)
    assert len(values) == 3 and max(map(len, values)) < CHUNK_BYTES + 100
    assert join([unpack(value) for value in values]) == WHOLE


@pytest.mark.parametrize("order", [(0, 1), (1, 2), (1, 0, 2), (0, 1, 1, 2), ()])
def test_missing_or_misplaced_chunks_are_noticed(order):
    chunks = [unpack(value) for value in split(WHOLE)]
    with pytest.raises(Damaged):
        join([chunks[n] for n in order])


def test_every_changed_or_cut_byte_is_noticed():
    [value] = split(b"a round's record")
    for at in range(len(value)):
        for damaged in (value[:at], value[:at] + bytes([value[at] ^ 0x55]) + value[at + 1 :]):
            with pytest.raises(Damaged):
                join([unpack(damaged)])


def test_the_first_format_still_opens():
    assert unpack(bytes.fromhex("c30127f213117ab0ce1b0210020c636c61696d730a00")) == Checkpoint(
        8, {"claims": 5}
    )
    assert (
        join(
            [
                unpack(
                    bytes.fromhex(
                        "c30188e69f1f5457fcd9020002d6a0b9d70b1c28b52ffd2005290000726f756e64"
                    )
                )
            ]
        )
        == b"round"
    )
    assert unpack(
        bytes.fromhex(
            "c3016bf9813b9ed09456020e020c636c61696d730a00020e64656661756c740c6c656467657200"
        )
    ) == Snapshot(7, {"claims": 5}, {"default": b"ledger"})
