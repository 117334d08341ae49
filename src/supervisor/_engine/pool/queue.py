"""Who goes next. No I/O."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator

from supervisor._engine.pool.command import Command


class Queue:
    """Commands keep their order within a lane, and lanes take turns."""

    def __init__(self) -> None:
        self._lanes: OrderedDict[Hashable, OrderedDict[Command, None]] = OrderedDict()
        self.length = 0

    def __iter__(self) -> Iterator[Command]:
        return (command for lane in self._lanes.values() for command in lane)

    def first(self) -> Command:
        return next(iter(next(iter(self._lanes.values()))))

    def first_of_each_lane(self) -> Iterator[Command]:
        return (next(iter(lane)) for lane in self._lanes.values())

    def length_of(self, lane: Hashable) -> int:
        return len(self._lanes.get(lane, ()))

    def add(self, command: Command, *, in_front: bool = False) -> None:
        lane = self._lanes.setdefault(command.queue_key, OrderedDict())
        lane[command] = None
        self.length += 1
        if in_front:
            lane.move_to_end(command, last=False)
            self._lanes.move_to_end(command.queue_key, last=False)

    def remove(self, command: Command, *, served: bool = False) -> None:
        lane = self._lanes[command.queue_key]
        del lane[command]
        self.length -= 1
        if not lane:
            del self._lanes[command.queue_key]
        elif served:
            self._lanes.move_to_end(command.queue_key)
