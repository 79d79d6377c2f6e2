"""Runs blocking work on a changing set of items in a thread, so that it cannot delay failure detection."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from .._agent.daemon import AgentRuntime
from .topics import QuickTerminateTopic

_Item = TypeVar("_Item")
_IDLE_WAIT_SECONDS = 30.0


class BackgroundTask(Generic[_Item]):
    """Calls `process_items` while `items` is not empty.

    The next call follows after the delay that it returns, or immediately when an item is added. Two calls are at least
    `min_interval` seconds apart.
    """

    def __init__(
        self, topic: QuickTerminateTopic, process_items: Callable[[Collection[_Item]], float], min_interval: float = 0.0
    ) -> None:
        self.items: frozenset[_Item] = frozenset()
        self._topic, self._process_items, self._min_interval = topic, process_items, min_interval
        self._item_added = threading.Event()
        self._next_delay = 0.0

    def start(self, runtime: AgentRuntime) -> None:
        runtime.start_periodic_task(self._topic, self._run_once, retry_delay=max(2 * self._min_interval, 1))

    def set_items(self, items: Collection[_Item]) -> None:
        previous_items, self.items = self.items, frozenset(items)
        if not self.items <= previous_items:
            self._item_added.set()

    def _run_once(self) -> float:
        self._item_added.wait(self._next_delay)
        self._item_added.clear()
        items, self._next_delay = self.items, 0
        if not items:
            self._next_delay = _IDLE_WAIT_SECONDS
            return 0
        self._next_delay = max(self._process_items(items) - self._min_interval, 0)
        return self._min_interval
