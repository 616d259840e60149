"""The events of jobs, in their JSON form."""

from tests.support.journals import HOUR, MINUTE, rounds
from tests.support.rounds import GPU, claim, node


def job(name, gpus=1, nodes=1, indexes=(None,), terms=None, **fields):
    """`terms` are the fields of its `job`."""
    events = []
    for index in indexes:
        task = name if index is None else f"{name}_{index}"
        spec = {"name": name, "index": index, "tasks": len(indexes), **(terms or {})}
        gang = {"name": task, "size": nodes, "apart": True} if nodes > 1 else None
        for member in [f"{task}.{n}" for n in range(nodes)] if gang else [task]:
            events.append(claim(member, {GPU: gpus}, job=spec, gang=gang, **fields))
    return events


def exits(name, status=0, attempt=1, finished=True, **outcome):
    outcome |= {"status": status, "finished": finished}
    return {"type": "release", "claim": name, "attempt": attempt, "outcome": outcome}


def stopped(name, attempt=1):
    return exits(name, None, attempt, finished=False, signal=15)


def cancel(name, **fields):
    return {"type": "cancel", "job": name, **fields}


CRASH = "Traceback\nValueError: <u>\x1b[2J\n"


def a_day_of_jobs():
    """`train` is revoked once and then crashes, `after` never runs, `sweep` goes on, and three
    mistyped jobs in a row fail to start on one node."""
    nodes = [node(f"n{n}", {GPU: 2}, labels={"is": f"n{n}"}) for n in (1, 2)]
    typos = [job(f"typo{n}", selector={"is": "n1"})[0] for n in range(3)]
    missing = {"status": None, "started": False, "detail": "pyhton: No such file or directory"}
    return rounds(
        (0, *nodes, *job("train", 2, 2, tier="lent", user="ann")),
        (0, *job("after", terms={"after": ["train"]}, user="bob")),
        (HOUR, *job("urgent", priority=1, user="bob")),
        (HOUR, stopped("train.0"), stopped("train.1")),
        (2 * HOUR, exits("urgent"), exits("train.0", attempt=1)),
        (3 * HOUR, exits("train.1", 3, attempt=2, stderr=CRASH)),
        (3 * HOUR, stopped("train.0", 2)),
        *(
            step
            for each in typos
            for step in [(4 * HOUR, each), (4 * HOUR, exits(each["claim"], **missing))]
        ),
        (5 * HOUR, *job("sweep", indexes=range(5), terms={"max_running": 1}, user="ann")),
        (5 * HOUR + MINUTE, {"type": "tick"}),
    )
