from tests.support.rounds import Pool, claim


def test_a_gang_is_not_unreserved_in_the_round_of_its_prebinds():
    pool, gang = Pool(), {"name": "g", "size": 2}
    members = [
        claim(name, {"cpu": 1}, role="a", tier="lent", prebind=True, gang=gang) for name in "xy"
    ]
    pool.send(*members, claim("large", {"cpu": 4, "memory": 8}, role="a"))
    pool.claim("first", {"cpu": 1}, role="b", priority=1)
    pool.send(claim("ahead", {"disk": 3}, role="b", priority=2))
    pool.claim("rival", {"cpu": 3}, role="b")
    commands = pool.node("n", {"cpu": 8, "memory": 8, "disk": 10})
    assert commands.claims("prebind") == ["x", "y"] and not commands.of("unreserve")
    commands = pool.tick(1)
    assert commands.claims("unreserve") == ["x", "y"] and commands.claims("bind") == ["rival"]
