"""Reads the input of `check` and `render`: a file, or standard input for `-`."""

import sys

from ansible_collections.ebbtide.trino.plugins.module_utils._common.files import MAX_FILE_BYTES
from ebbtide import EbbtideError
from ebbtide._files import read_required_file

STANDARD_INPUT = "-"


def read_input(name: str) -> bytes:
    if name != STANDARD_INPUT:
        return read_required_file(name)
    content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise EbbtideError(f"The input is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.")
    return require_content(content)


def require_content(content: bytes) -> bytes:
    if not content.strip():
        raise EbbtideError("The input is empty. Check the file or command that provides it.")
    return content
