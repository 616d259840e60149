import json

from tallyard.formats.json_form import to_json
from tallyard.placement.stranded import survey, survey_lines
from tests.support.rounds import GPU, PPU, Pool, grouped_links, node


def adopt(pool, name, where, resources, devices=None):
    pool.claim(name, resources, adopt={"node": where, "devices": devices or {}})


def test_each_stranded_device_has_its_cause():
    pool = Pool()
    names = ["drained", "failed", "no-cpu", "no-memory", "sliver", "fine"]
    pool.send(*(node(name, {"cpu": 16, "memory": "16Gi", GPU: 4}) for name in names))
    pool.send({"type": "node_drain", "node": "drained"})
    pool.send(
        {"type": "device_health", "node": "failed", "resource": GPU, "device": 3, "healthy": False}
    )
    adopt(pool, "a", "no-cpu", {"cpu": 14})
    adopt(pool, "b", "no-memory", {"memory": "12Gi"})
    adopt(pool, "c", "sliver", {"cpu": 1.6, "memory": "1.6Gi", GPU: 0.8})
    adopt(pool, "d", "fine", {"cpu": 2, "memory": "2Gi", GPU: 1})
    (found,) = json.loads(to_json(survey(pool.ledger)))["devices"]
    assert (found["capacity"], found["free"]) == (24, 22.2)
    assert found["stranded"] == {"drained": 4, "unhealthy": 1, "shared": 0.2, "cpu": 3, "memory": 2}
    assert [(fit["size"], fit["claims"]) for fit in found["fits"]] == [(1, 17), (2, 7), (4, 2)]
    assert found["fits"][2]["largest"] == {
        "node": "no-memory",
        "resources": {"cpu": 16, "memory": 4 << 30, GPU: 4},
    }


def test_sizes_follow_the_pool_and_say_which_are_well_linked():
    pool = Pool()
    pool.node("n", {"cpu": 8, PPU: 4}, topology={PPU: grouped_links([0, 2], [1, 3])[GPU]})
    adopt(pool, "a", "n", {PPU: 2}, {PPU: [0, 1]})
    assert survey_lines(survey(pool.ledger)) == [
        "Largest claim with no device: 8 CPU and 0Gi on n",
        f"{PPU}: 2 of 4 free",
        "  claims of 1: room for 2; up to 8 CPU and 0Gi on n",
        "  claims of 2: room for 1 (best-linked nodes: 0); up to 8 CPU and 0Gi on n",
        "  claims of 4: none fits",
    ]


def test_an_empty_pool_has_nothing_to_show():
    assert survey_lines(survey(Pool().ledger)) == []
