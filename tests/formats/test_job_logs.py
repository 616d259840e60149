"""`tallyard import sacct` and `import swf`. The rows here are made up."""

import json

import pytest

from tallyard.errors import TallyardError
from tallyard.formats.traces import GPU
from tests.support.journals import HOUR, MINUTE, rounds, rows, tallyard, tallyard_json
from tests.support.needs import shared_path

GIB = 2**30
START = 1_772_438_400_000
TABLE = [
    ["JobID", "JobName", "User", "Account", "Submit", "Start", "End", "Timelimit", "AllocTRES"],
    [
        "1",
        "größe",
        "u1",
        "ml",
        "2026-03-02T08:00:00",
        "2026-03-02T08:00:00",
        "2026-03-02T10:00:00",
        "03:00:00",
    ],
    [
        "2",
        "a|b",
        "u2",
        "ads",
        "2026-03-02T08:30:00",
        "2026-03-02T12:30:00",
        "2026-03-02T13:30:00",
        "UNLIMITED",
    ],
]
TABLE[1].append("cpu=9,gres/gpu:a100=3,mem=8G,node=2")
TABLE[2].append("cpu=2,gres/gpu=2,gres/gpumem=20G,node=1")
PARSABLE = "".join("|".join(row) + "\n" for row in TABLE)
FIRST = {"type": "claim", "time": START, "role": "ml", "user": "u1", "run_ms": 2 * HOUR}
FIRST |= {"max_run_ms": 3 * HOUR, "gang": {"name": "1", "size": 2}}
SECOND = {"type": "claim", "time": START + HOUR // 2, "role": "ads", "user": "u2", "run_ms": HOUR}
CLAIMS = [
    FIRST | {"claim": "1.0", "resources": {"cpu": 5, "memory": 4 * GIB, GPU: 2}},
    FIRST | {"claim": "1.1", "resources": {"cpu": 4, "memory": 4 * GIB, GPU: 1}},
    SECOND | {"claim": "2", "resources": {"cpu": 2, GPU: 2}},
]
SWF_REST = " -1 -1 -1 -1 -1\n"


def fixed_width(table, widths=(12, 10, 9, 10, 19, 19, 19, 10, 45)):
    """As sacct pads and cuts: by bytes."""

    def cell(text, width):
        data = text.encode()
        return (data if len(data) <= width else data[: width - 1] + b"+").rjust(width) + b" "

    lines = [table[0], ["-" * width for width in widths], *table[1:]]
    return b"".join(b"".join(map(cell, line, widths)) + b"\n" for line in lines)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="log"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


def imported(*arguments):
    return [*map(json.loads, tallyard("import_", *arguments).splitlines())]


@pytest.mark.parametrize(
    "text",
    [
        PARSABLE,
        PARSABLE.replace("\n", "|\r\n"),
        "[u1@login ~]$ sacct -P -o JobID,Submit | tee log\n" + PARSABLE + "[u1@login ~]$ ",
        PARSABLE + "\n$ sacct -o JobID,User\n\ufeff" + PARSABLE,
        PARSABLE.replace("|", "^|^"),
        PARSABLE.replace("|", "\t"),
        PARSABLE.replace("2026-03-02T08:00:00", str(START // 1000)),
        "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in TABLE),
        "".join("|".join(row[::-1]) + "\n" for row in TABLE),
        fixed_width(TABLE),
        fixed_width([TABLE[0], [TABLE[1][0], "überlängé-name", *TABLE[1][2:]], TABLE[2]]),
        fixed_width([*TABLE, ["12345678_10.batch", "batch", "", *TABLE[1][3:7], "", "cpu=1"]]),
    ],
)
def test_every_layout_of_sacct_reads_alike(saved, text):
    assert imported("sacct", saved(text)) == CLAIMS


def test_a_job_in_two_periods_files_counts_once_with_its_whole_run(saved):
    header = "JobID|Submit|Elapsed|NCPUS\n7|2026-03-02T08:00:00|"
    files = saved(header + "01:00:00|1", "a"), saved(header + "1-00:00:00|1", "b")
    for order in (files, files[::-1]):
        assert [claim["run_ms"] for claim in imported("sacct", *order)] == [24 * HOUR]


def test_a_running_job_with_no_elapsed_time_has_run_to_the_logs_last_time(saved):
    first, *_ = imported("sacct", saved(PARSABLE.replace("2026-03-02T10:00:00", "Unknown")))
    assert first["run_ms"] == 5.5 * HOUR


def test_a_cut_elapsed_time_gives_way_to_end_less_start(saved):
    table = [["JobID", "Submit", "Start", "End", "Elapsed", "NCPUS"]]
    for number, end in enumerate(("2026-03-12T10:03:04", "Unknown")):
        table.append([str(number), *["2026-03-02T08:00:00"] * 2, end, "10-02:03:04", "1"])
    found = imported("sacct", saved(fixed_width(table, (12, 19, 19, 19, 10, 10))))
    whole_minutes = 242 * HOUR + 3 * MINUTE
    assert [claim["run_ms"] for claim in found] == [whole_minutes + 4000, whole_minutes]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PARSABLE.split("\n", 1)[1], "found no header"),
        ("JobID|JobName|AllocCPUS|State\n1|a|2|FAILED", "no column for Submit, ElapsedRaw"),
        (PARSABLE.replace("2026-03-02T08:30:00", "Ystday 08:30"), "log:3: `Submit`.*TIME_FORMAT"),
        (PARSABLE.replace("2026-03-02T08:30:00", "03/02/2026"), "log:3: `Submit`"),
        (PARSABLE.replace("|", ","), "log:2: 12 cell.*--delimiter"),
        (PARSABLE.replace("|u2|", "|").replace("a|b", "a"), "log:3: 8 cell"),
        (PARSABLE.replace("node=2", "node=2000"), "log:2: 2,000 nodes"),
        (PARSABLE.replace("mem=8G", "mem=lots"), "log:2: `AllocTRES`.*memory"),
        (PARSABLE.replace("|ml|", "|m l|"), "log:2: .*not a role"),
        (PARSABLE.replace("T10:00", "T07:00"), "log:2: `End`.*before `Start`"),
        (fixed_width(TABLE, (12, 10, 9, 10, 19, 19, 19, 10, 10)), "log:3: `AllocTRES`.*cut short"),
        (fixed_width([TABLE[0], ["12345678_1000", *TABLE[1][1:]]]), "log:3: `JobID`.*cut short"),
        (fixed_width(TABLE).replace(b"  u2 ", b"u2 "), "log:4: its cells are not under"),
        (
            "JobID|Submit|ElapsedRaw|NCPUS|ReqGRES\n1|1772438400|5|1|gpu:2",
            "ask sacct for AllocGRES",
        ),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1772438400|0|1", "no job that ran"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1.0|1772438400|5|1", "no row is a job"),
        (PARSABLE.replace("\n2|", "\n#N/A|"), "log:3: `JobID`"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_place(saved, text, words):
    with pytest.raises(TallyardError, match=words):
        imported("sacct", saved(text))


# Jobs, claims, GPUs, hours of GPUs or else CPUs, CPUs, GiB, hours of limits, users, seconds.
TOTALS = {
    "sacct-table.txt": (7, 10, 25, 480.832, 194, 904, 393, 3, 14_400),
    "sacct-parsable2.txt": (7, 13, 47, 90.25, 190, 2351, 15, 4, 7200),
    "sacct-parsable-older.txt": (4, 6, 7, 21.5, 86, 48, 49, 3, 50_400),
    "small.swf": (6, 6, 0, 102.767, 126, 0, 29.5, 3, 3600),
}


@pytest.mark.parametrize("name", TOTALS)
def test_the_totals_of_logs_in_their_real_forms(name):
    kind = "swf" if name.endswith("swf") else "sacct"
    events = imported(kind, shared_path(f"cases/files/{name}"))
    claims = [event for event in events if event["type"] == "claim"]
    jobs = {claim.get("gang", {}).get("name", claim["claim"]): claim for claim in claims}

    def total(resource, weight=lambda claim: 1):
        return sum(claim["resources"].get(resource, 0) * weight(claim) for claim in claims)

    hours = total(GPU if kind == "sacct" else "cpu", lambda claim: claim["run_ms"] / HOUR)
    assert TOTALS[name] == (
        len(jobs),
        len({claim["claim"] for claim in claims}),
        total(GPU),
        round(hours, 3),
        total("cpu"),
        total("memory") / GIB,
        sum(claim.get("max_run_ms", 0) for claim in jobs.values()) / HOUR,
        len({claim["user"] for claim in claims if "user" in claim}),
        (claims[-1]["time"] - claims[0]["time"]) / 1000,
    )
    [record] = rounds((0, *events))
    assert "reject" not in {command.__struct_config__.tag for command in record.commands}


def test_swf_joins_stretches_that_have_no_line_for_the_whole(saved, caplog):
    lines = ["1 0 5 10 4 -1 -1 4 60 -1 2 7 3", "1 -1 9 20.5 4 -1 -1 4 60 -1 3 7 3"]
    lines += ["2 1 0 10 -1 -1 -1 -1 60 -1 1 7 3"]
    node, claim = imported("swf", saved("; MaxProcs: 8\n" + SWF_REST.join(lines) + SWF_REST))
    assert node["resources"] == {"cpu": 8}
    assert (claim["run_ms"], claim["user"], claim["role"]) == (30_500, "user-7", "group-3")
    assert "left out 1 job(s) with no submit time or no processors, the first at" in caplog.text


@pytest.mark.parametrize(
    ("line", "words"),
    [("1 0 5 10", "log:1: 9 field"), ("1 0 5 1,5 4 -1 -1 4 60 -1 1 7 3", "log:1: field 4")],
)
def test_a_bad_swf_line_is_refused(saved, line, words):
    with pytest.raises(TallyardError, match=words):
        imported("swf", saved(line + SWF_REST))


def test_waits_are_compared_by_account_and_size(saved):
    too_large = "3|x|u2|ads|1772438400|1772438400|1772438460||cpu=1,gres/gpu=8"
    log = saved(PARSABLE + too_large)
    assert rows(
        tallyard("import_", "sacct", log, "--nodes", "2:cpu=8,gres/gpu=2", "--compare")
    ) == [
        "Waits, recorded -> under Tallyard",
        "",
        "By account",
        "account jobs mean median p90 longest",
        "ads 1" + " 4h -> 1h 30m" * 4,
        "ml 1" + " 0ms -> 0ms" * 4,
        "(all) 2 2h -> 45m 0ms -> 0ms 4h -> 1h 30m 4h -> 1h 30m",
        "",
        "By size",
        "size jobs mean median p90 longest",
        "2 GPUs 1" + " 4h -> 1h 30m" * 4,
        "3-4 GPUs 1" + " 0ms -> 0ms" * 4,
        "(all) 2 2h -> 45m 0ms -> 0ms 4h -> 1h 30m 4h -> 1h 30m",
        "Left out of both sides: 1 job(s) that never started here, "
        "for want of large enough nodes or under the policy: '3'",
    ]


@pytest.mark.parametrize(
    ("kind", "text", "warnings"),
    [
        (
            "swf",
            "".join(
                f"{number_submit_wait_run} 1 -1 -1 1 60 -1 1 7 3{SWF_REST}"
                for number_submit_wait_run in ("1 0 5 10", "2 0 -1 10", "3 0 5 -1")
            ),
            ["1 job(s) with no run time, the first at log:3"],
        ),
        (
            "sacct",
            "9,1772438400,,5,1,headless\n"
            "JobID,Submit,End,ElapsedRaw,NCPUS,JobName\n"
            "1,1772438400,Unknown,0,1,top10%\n"
            "1,1772438400,1772438415,10,1,top10%\n"
            "2,1772438400,Unknown,10,1,running\n"
            "3,1772438400,1772438415,0,1,cancelled\n"
            "4_[1-9],1772438400,Unknown,0,1,pending\n",
            [
                "1 line(s) that come before any header, the first at log:1",
                "1 job(s) with no start or no run time, the first at log:6",
                "1 range(s) of array tasks that never started, the first at log:7",
            ],
        ),
    ],
)
def test_every_job_of_a_log_is_compared_or_reported(saved, caplog, kind, text, warnings):
    log = saved(text)
    command = "import_", kind, log, "--nodes", "1:cpu=8", "--compare"
    found = tallyard_json(*command)
    assert (found["total"]["jobs"], found["no_recorded_wait"]) == (1, ["2"])
    said = [each.replace(str(log), "log") for each in caplog.messages if "left out" in each]
    assert said == [f"left out {warning}" for warning in warnings]
    last = rows(tallyard(*command))[-1]
    assert "1 job(s) whose wait the log does not give" in last and last.endswith("'2'")


def test_a_comparison_keeps_to_the_policy_and_counts_from_eligible(saved):
    log = saved(
        "JobID|Account|Submit|Eligible|Start|ElapsedRaw|NCPUS\n"
        "1|ml|1772438400|1772438400|1772438400|100|1\n"
        "2|ml|1772438400|1772438440|1772438450|100|1\n"
    )
    policy = saved("roles: {ml: {limit: {cpu: 1}}}", "policy.yaml")
    given = "--nodes", "1:cpu=8", "--policy", policy, "--compare"
    total = tallyard_json("import_", "sacct", log, *given)["total"]
    assert (total["recorded"]["max_ms"], total["simulated"]["max_ms"]) == (10_000, 60_000)


@pytest.mark.parametrize("more", [["--compare"], ["--nodes", "cpu=8"], ["--nodes", "0:cpu=8"]])
def test_nodes_must_be_described(saved, more):
    with pytest.raises(TallyardError, match="16:cpu=128"):
        tallyard("import_", "sacct", saved(PARSABLE), *more)
