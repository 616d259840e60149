import pytest

from tallyard.errors import TallyardError
from tallyard.jobs import options
from tallyard.jobs.request import JobRequest, device_resource, new_name
from tests.support.rounds import GPU, PPU, Pool


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (options.read_time, "2h30m", 9_000_000),
        (options.read_time, "1.5H", 5_400_000),
        (options.read_time, "1-00:00:01", 86_401_000),
        (options.read_memory, "16G", "16Gi"),
        (options.read_memory, "512 mb", "512Mi"),
        (options.read_memory, "2147483648", "2147483648"),
        (options.read_array, "7", ([7], None)),
        (options.read_array, "0-8:4,4,9%2", ([0, 4, 8, 9], 2)),
    ],
)
def test_a_value_is_read(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize(
    ("read", "texts"),
    [
        (options.read_time, ["30", "1:30", "0s", "-1h", "soon", "", "99999999d"]),
        (options.read_memory, ["4096", "lots", "-1G", ""]),
        (options.read_array, ["", "3-1", "1-3%0", "1-3%", "1-3:0", "a", "0-999999999"]),
        (options.read_name, ["", "a/b", "-a", ".a", "a b", "a" * 65]),
    ],
)
def test_a_doubtful_value_is_refused_by_its_option(read, texts):
    for text in texts:
        with pytest.raises(TallyardError, match=f"^--{read.__name__.removeprefix('read_')}: "):
            read(text)


def test_only_the_variables_asked_for_are_passed(monkeypatch):
    monkeypatch.setenv("MINE", "1")
    monkeypatch.setenv("TALLYARD_SASL_PASSWORD", "secret")
    assert options.read_environment(["MINE", "A=b=c"], False) == {"MINE": "1", "A": "b=c"}
    everything = options.read_environment([], True)
    assert everything["MINE"] == "1" and "secret" not in everything.values()
    with pytest.raises(TallyardError, match="'UNSET_HERE' is not set"):
        options.read_environment(["UNSET_HERE"], False)


@pytest.mark.parametrize(
    ("command", "stem"),
    [
        ("python3.11 -u src/train.py", "train"),
        ("./go.sh a.py", "go"),
        ("sh -c ls", "sh"),
        ("é", "job"),
    ],
)
def test_a_job_is_named_after_its_program(command, stem):
    assert options.read_name(new_name(command.split())).rpartition("-")[0] == stem


def test_an_array_of_gangs_has_a_gang_for_each_task():
    claims = JobRequest("a", {"resources": {}}, nodes=2, indexes=[0, 5]).claims()
    assert [(c.claim, c.gang.name, c.job.index) for c in claims] == [
        ("a_0.a", "a_0", 0),
        ("a_0.b", "a_0", 0),
        ("a_5.a", "a_5", 5),
        ("a_5.b", "a_5", 5),
    ]


def test_gpus_means_the_device_of_the_selected_nodes():
    pool = Pool()
    pool.node("a", {PPU: 2}, labels={"rack": "1"})
    pool.node("b", {GPU: 2})
    assert device_resource(pool.ledger, {"rack": ["1"]}) == PPU
    with pytest.raises(TallyardError, match="--device"):
        device_resource(pool.ledger, {})


def test_bytes_that_are_not_text_are_named(monkeypatch):
    monkeypatch.setenv("LATIN", "caf\udce9")
    with pytest.raises(TallyardError, match="--all-env: the variable 'LATIN' is not UTF-8"):
        options.read_environment([], True)
    with pytest.raises(TallyardError, match="word 2 of the command"):
        options.read_command(["cat", "caf\udce9"])


@pytest.mark.parametrize(
    ("program", "folder", "doubt"),
    [
        ("plain.sh", ".", "write `bash plain.sh`"),
        ("./plain.sh", ".", "write `bash ./plain.sh`"),
        ("runs.sh", ".", "write `./runs.sh`"),
        ("true", "absent", "absent is not a directory on this machine"),
        ("./runs.sh", ".", None),
        ("true", ".", None),
        ("only-on-the-node", ".", None),
    ],
)
def test_a_script_that_is_given_as_to_sbatch_gets_a_hint(tmp_path, program, folder, doubt):
    for name, mode in (("plain.sh", 0o644), ("runs.sh", 0o755), ("true", 0o644)):
        (tmp_path / name).touch(mode)
    said = list(options.doubts(program, str(tmp_path / folder)))
    assert [doubt in each for each in said] == [True] * bool(doubt)


@pytest.mark.parametrize(("nodes", "last"), [(26, "a.z"), (27, "a.ba"), (1024, "a.bnj")])
def test_no_member_has_a_number_that_could_pass_for_its_rank(nodes, last):
    names = [each.claim for each in JobRequest("a", {"resources": {}}, nodes=nodes).claims()]
    assert names == sorted(set(names)) and (len(names), names[-1]) == (nodes, last)
