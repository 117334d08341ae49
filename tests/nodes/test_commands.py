from support.local_fleet import local_fleet


async def test_commands_take_turns_on_idle_nodes_and_say_where_they_ran():
    async with local_fleet("n1", "n2") as fleet:
        results = [await fleet.exec(["printenv", "NODE"]) for _ in range(4)]
    assert [result.stdout.strip() for result in results] == [result.node for result in results]
    assert sorted(result.node for result in results) == ["n1", "n1", "n2", "n2"]
