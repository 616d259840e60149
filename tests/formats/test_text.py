import codecs
import gzip

import pytest

from tallyard.errors import TallyardError
from tallyard.formats import text
from tallyard.formats.text import read_lines, read_text

TEXT = "café 1\n\n  \nsecond\u2028line\n"
SAVED = {
    "plain": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16-le-bare": TEXT.encode("utf-16-le"),
    "utf-16-be-bare": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "gzip": gzip.compress(TEXT.encode("utf-16"), mtime=0),
    "dos-end": TEXT.encode() + b"\x1a",
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return save


@pytest.mark.parametrize("form", SAVED)
def test_every_form_reads_the_same(saved, form):
    assert read_text(saved(SAVED[form])) == TEXT
    assert list(read_lines(saved(SAVED[form]))) == [(1, "café 1"), (4, "second\u2028line")]


def test_western_windows_text_is_read_and_other_code_pages_are_not_guessed(saved):
    assert read_text(saved("Größe".encode("cp1252"))) == "Größe"
    with pytest.raises(TallyardError, match=r"file:2: this is not UTF-8"):
        read_text(saved("a\n节点池".encode("gbk")))


@pytest.mark.parametrize(
    ("data", "cause"),
    [(SAVED["gzip"][:-9], "damaged gzip"), (SAVED["utf-16"][:-1], "damaged or cut UTF-16")],
)
def test_a_cut_file_is_named(saved, data, cause):
    with pytest.raises(TallyardError, match=cause):
        list(read_lines(saved(data)))


def test_a_line_that_is_too_long_is_cut_and_the_next_is_read(saved, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_LENGTH", 5)
    lines = list(read_lines(saved(b"12345\n123456789\nnext")))
    assert lines == [(1, "12345"), (2, "123456"), (3, "next")]
