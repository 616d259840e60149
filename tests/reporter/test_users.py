"""Commands that run as their sender's Unix user. `nobody` stands for a sender."""

import os
import pwd
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tallyard.model.jobs import Job
from tallyard.reporter.launch import Unrunnable
from tallyard.reporter.store import Store
from tallyard.reporter.supervisor import Supervisor
from tests.kafka.helpers import eventually
from tests.reporter.helpers import bind, shell, start

NOBODY = pwd.getpwnam("nobody")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture
def home():
    """Other users cannot enter pytest's own directories."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


async def outcome(home, command, sender="nobody", **job):
    with closing(Store(home / "n1")) as store:
        supervisor = Supervisor(store, None, as_sender=True)
        run = await start(supervisor, bind("a", command, sender=sender, job=Job(name="a", **job)))
        await eventually(lambda: not run.leads())
        return run.outcome()


@needs_root
async def test_it_has_the_users_ids_groups_and_files_and_none_of_roots_secrets(home, monkeypatch):
    monkeypatch.setenv("AWS_SECRET", "root's")
    monkeypatch.setattr(os, "getgrouplist", lambda _, gid: [gid, 4242])
    (mine := home / "mine").mkdir(0o700)
    os.chown(mine, NOBODY.pw_uid, NOBODY.pw_gid)
    script = "id -u; id -ru; id -G; echo $USER.$AWS_SECRET"
    found = await outcome(home, shell(script), directory=str(mine))
    uid, gid = NOBODY.pw_uid, NOBODY.pw_gid
    assert found.stdout == f"{uid}\n{uid}\n{gid} 4242\nnobody.\n"
    assert (mine / "a.out").stat().st_uid == uid


@needs_root
async def test_a_directory_that_only_root_may_enter_gives_way_to_the_users_own(home):
    (private := home / "private").mkdir(0o700)
    found = await outcome(home, ("pwd",), directory=str(private))
    assert found.stdout == f"{home}/n1+users/{NOBODY.pw_uid}/1-a\n"
    assert "Permission denied" in found.stderr and not list(private.iterdir())


@needs_root
async def test_output_is_not_written_or_read_through_a_link_to_roots_file(home):
    (secret := home / "secret").write_text("root's")
    secret.chmod(0o600)
    (home / "a.err").symlink_to(secret)
    (home / "a.out").touch()
    (home / "a.out").chmod(0o666)
    found = await outcome(home, ("true",), output=str(home))
    assert (found.started, found.detail) == (False, f"{home}/a.err: Permission denied")
    assert secret.read_text() == "root's" and not found.stderr


@pytest.mark.parametrize(
    ("sender", "cause"),
    [("root", "is root"), ("no-such-user", "is not a user"), (None, "has no sender")],
)
async def test_nothing_runs_as_root_or_as_an_unknown_user(home, sender, cause):
    with pytest.raises(Unrunnable, match=cause):
        await outcome(home, ("true",), sender)
