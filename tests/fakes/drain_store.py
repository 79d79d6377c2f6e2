from contextlib import nullcontext

from ansible_collections.ebbtide.trino.plugins.module_utils._drain.store import DrainStore


class InMemoryDrainStore(DrainStore):
    """A `DrainStore` without disk I/O, for tests with thousands of runs. Stores with one `files` dict share state."""

    def __init__(self, clock, files=None):
        super().__init__("/nonexistent", clock)
        self.files = {} if files is None else files

    def _lock_file(self):
        return nullcontext()

    def _read_bytes(self):
        return self.files.get(self.path)

    def _write_bytes(self, content):
        self.files[self.path] = content
