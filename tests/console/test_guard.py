import socket
from base64 import b64encode

import pytest
from aiohttp import web

from tallyard.errors import TallyardError
from tallyard.web_guard import TOKEN_VARIABLE, Guard, guarded
from tests.console.serving import console_of

pytestmark = pytest.mark.xdist_group("console")

TOKEN = "0123456789abcdef"


@pytest.fixture(autouse=True)
def no_token_from_outside(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "", "192.0.2.1", "console.example"])
def test_any_address_but_loopback_needs_a_token(host, monkeypatch):
    with pytest.raises(TallyardError, match="needs a token"):
        Guard.from_options(host)
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert TOKEN not in repr(Guard.from_options(host))


def test_weak_settings_are_refused(tmp_path):
    (empty := tmp_path / "token").write_text("\n")
    for options, says in [
        ({"token_file": empty}, "16 or more"),
        ({"names": ["*"]}, "needs a token"),
        ({"names": ["http://console.example/"]}, "is not a host name"),
    ]:
        with pytest.raises(TallyardError, match=says):
            Guard.from_options(**options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_as_people_save_it(tmp_path, encoding):
    (file := tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode(encoding))
    assert Guard.from_options(token_file=file).token == TOKEN


@pytest.mark.parametrize(
    ("header", "on_loopback", "on_a_network"),
    [
        ("localhost:8066", True, True),
        ("LOCALHOST.", True, True),
        ("[::1]:8066", True, True),
        ("Allowed.Example:443", True, True),
        ("192.0.2.1:8066", False, True),
        ("other.example", False, False),
        ("localhost.other.example", False, False),
        ("127.0.0.1.other.example", False, False),
        ("localhost@other.example", False, False),
        ("", False, False),
    ],
)
def test_host_names(header, on_loopback, on_a_network):
    names = frozenset(["allowed.example"])
    assert Guard(names=names).answers_to(header) == on_loopback
    assert Guard("0.0.0.0", TOKEN, names).answers_to(header) == on_a_network


def basic(user, password):
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


async def test_the_server_checks_the_host_and_the_token(scene_file):
    good = [f"Bearer {TOKEN}", basic("anyone", TOKEN)]
    bad = ["", TOKEN, f"Bearer {TOKEN}0", "Bearer é", "Basic !", basic(TOKEN, "")]
    async with console_of(scene_file, guard=Guard(token=TOKEN)) as console:
        for path in ("/", "/main.js", "/api/status"):
            for given in good + bad:
                expected = 200 if given in good else 401
                assert await console.status_of(path, Authorization=given) == expected
            assert await console.status_of(path, Authorization=good[0], Host="other.example") == 403
        assert await console.status_of("/health") == 200
        assert await console.status_of("/health", Host="other.example") == 403


async def test_a_port_in_use_is_passed_over_or_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        async with guarded(web.Application(), Guard(), [port, 0]) as address:
            assert address.startswith("http://127.0.0.1:") and not address.endswith(f":{port}")
        with pytest.raises(TallyardError, match=f"cannot listen on 127.0.0.1:{port}"):
            async with guarded(web.Application(), Guard(), [port]):
                pass
