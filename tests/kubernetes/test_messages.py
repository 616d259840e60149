"""What a waiting pod is told, from a ledger that follows the journal as the bridge's does."""

from tallyard.kubernetes.bridge.waiting.messages import Messages, Word
from tallyard.kubernetes.bridge.waiting.starts import NEXT_IN_LINE
from tests.support.rounds import GPU, Pool, claim, node

HOUR = 3_600_000


def told(pool, name, messages=None):
    messages = messages or Messages(pool.follower)
    messages.starts.refresh(pool.follower.time)
    return messages.verdict(pool.follower.waiting[name])


def test_nodes_are_counted_by_what_they_lack_as_the_pool_changes():
    pool = Pool()
    messages, whole = Messages(pool.follower), {GPU: 8, "cpu": 8}
    taints = [{"key": "repair", "effect": "NoSchedule"}]
    pool.send(node("gone", whole), node("tainted", whole, taints=taints), node("taken", whole))
    pool.send(node("small", {GPU: 4, "cpu": 4}), {"type": "node_down", "node": "gone"})
    pool.claim("shy", {"cpu": 1}, apart=[{"group": "g"}], adopt={"node": "taken"})
    pool.claim("a", {GPU: 8, "cpu": 5}, groups=["g"])
    causes = {"the taint repair, which it does not tolerate": 1}
    short = {f"too little free {GPU}": 1, "too little free cpu": 1}
    rule = {
        "a pod anti-affinity rule against it (it must be apart from claims that avoid group g)": 1
    }
    assert told(pool, "a", messages).causes == causes | short | rule
    pool.send({"type": "node_drain", "node": "small"})
    assert told(pool, "a", messages).causes == causes | {"a drain": 1} | rule


def word_of(pool, answers):
    pending = answers.one("pending")
    return Word(pending["reason"], pending["detail"], pool.follower.shape_version)


def passed_on(pool, name, word):
    return Messages(pool.follower).with_word(told(pool, name), word).message()


def test_what_the_pool_said_of_missing_members_is_not_passed_on_once_they_have_come():
    pool, gang = Pool(), {"name": "g", "size": 2}
    pool.node("n", {GPU: 8})
    word = word_of(pool, pool.claim("a", {GPU: 8}, gang=gang))
    pool.claim("b", {GPU: 8}, gang=gang)
    assert word.reason == "gang" and passed_on(pool, "a", word).startswith("capacity")


def test_what_the_pool_said_of_its_nodes_is_not_passed_on_once_one_has_come():
    pool = Pool()
    word = word_of(pool, pool.claim("a", {GPU: 8}))
    assert passed_on(pool, "a", word).startswith(f"constraints: {word.detail}")
    pool.node("n", {GPU: 4})
    assert passed_on(pool, "a", word).startswith("capacity")


def test_a_start_is_estimated_from_runs_that_have_ended():
    pool = Pool()
    pool.node("n", {GPU: 8})
    pool.send(claim("first", {GPU: 8}), claim("second", {GPU: 8}))
    assert told(pool, "second").start == ""
    pool.release("first", time=HOUR)
    pool.claim("third", {GPU: 8}, time=HOUR)
    assert told(pool, "third").start.startswith("Estimated start: 1970-01-01T02:0")


def test_a_gang_starts_when_one_domain_has_room_for_all():
    pool = Pool()
    for name, hours in {"a1": 1, "a2": 4, "b1": 2, "b2": 3}.items():
        pool.node(name, {GPU: 8}, labels={"rack": name[0]})
        pool.claim(name, {GPU: 8}, max_run_ms=hours * HOUR, adopt={"node": name})
    for name, same in (("anywhere", None), ("together", "rack")):
        gang = {"name": name, "size": 2, "same": same}
        pool.send(*(claim(f"{name}-{n}", {GPU: 8}, gang=gang) for n in (0, 1)))
    assert "T02:00Z" in told(pool, "anywhere-1").start
    assert "T03:00Z" in told(pool, "together-0").start


def test_only_the_next_in_line_of_each_role_get_an_estimate():
    pool = Pool()
    pool.node("n", {GPU: 8})
    pool.claim("runs", {GPU: 8}, max_run_ms=HOUR)
    names = [f"c{number}" for number in range(NEXT_IN_LINE)]
    pool.send(*(claim(name, {GPU: 8}) for name in names))
    pool.send(claim("urgent", {GPU: 8}, priority=1), claim("other", {GPU: 8}, role="other"))
    assert [n for n in (*names, "urgent", "other") if not told(pool, n).start] == names[-1:]
