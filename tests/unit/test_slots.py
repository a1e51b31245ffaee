import asyncio

from fleet.engine.slots import Slots


def test_runs_that_come_back_from_a_wait_leave_the_slots_that_are_kept_back():
    async def main():
        slots = Slots(10)
        slots.kept_back = 1
        crowd = [slots.ask() for _ in range(20)]
        first, second = slots.ask(), slots.ask()
        slots.hurry(first)
        slots.hurry(second)
        assert (first.done(), second.done()) == (True, False)
        slots.give_back(first)
        assert second.done()
        slots.give_back(second)
        assert sum(slot.done() for slot in crowd) == slots.busy == 9
        slots.give_back(crowd[0])
        assert crowd[9].done()

    asyncio.run(main())
