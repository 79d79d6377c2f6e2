"""The base of the AWS and Google fakes: instance groups, call recording and fault injection."""

import threading
from collections import defaultdict, deque

from ansible_collections.ebbtide.trino.plugins.module_utils._common.clock import Clock
from tests.fakes.server import DropConnectionError, FakeServer


class FakeApiError(Exception):
    """An API error, which each fake encodes in its provider's format."""

    def __init__(self, code, message, status=400):
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


class FakeCloud(FakeServer):
    """`calls` lists (operation, parameters). `permissions` is the set of the caller's permissions; None allows all.

    `before_call_hooks[operation]` is called with the parameters before the operation runs.
    """

    def __init__(self, *arguments, clock=None, page_size=50, **keywords):
        super().__init__(*arguments, **keywords)
        self.clock, self.page_size = clock or Clock(), page_size
        self.groups = []
        self.calls = []
        self.permissions = None
        self.before_call_hooks = {}
        self.lock = threading.RLock()
        self._injected_errors = defaultdict(deque)
        self._dropped_response_counts = defaultdict(int)

    def start(self):
        super().start()
        threading.Thread(target=self._advance_periodically, daemon=True).start()
        return self

    def _advance_periodically(self):
        while not self.stopped.wait(0.2):
            self.advance_state()

    def advance_state(self):
        with self.lock:
            for group in self.groups:
                group.advance_state()

    def inject_error(self, operation, code, status=400, message="injected", times=1):
        self._injected_errors[operation].extend([FakeApiError(code, message, status)] * times)

    def drop_next_response(self, operation):
        """Apply the next call of `operation`, then close its connection without a response."""
        self._dropped_response_counts[operation] += 1

    def get_calls(self, operation):
        return [parameters for name, parameters in self.calls if name == operation]

    def perform_operation(self, operation, parameters, action):
        if operation in self.before_call_hooks:
            self.before_call_hooks[operation](parameters)
        with self.lock:
            self.calls.append((operation, parameters))
            if self._injected_errors[operation]:
                raise self._injected_errors[operation].popleft()
            self.advance_state()
            response = action()
            if self._dropped_response_counts[operation]:
                self._dropped_response_counts[operation] -= 1
                raise DropConnectionError
            return response

    def get_page(self, items, token, token_key):
        """Return the page of `items` at `token`, and the response's pagination fields."""
        start = int(token or 0)
        end = start + self.page_size
        return items[start:end], {token_key: str(end)} if end < len(items) else {}

    def _register_group(self, group):
        self.groups.append(group)
        return group
