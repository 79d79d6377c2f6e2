"""Extracts one flag's argument from a shell command."""

import re
import shlex

from ...module_utils._common.errors import EbbtideError

# Linux's limit for one argument (MAX_ARG_STRLEN).
MAX_ARGUMENT_LENGTH = 128 * 1024

_CONTINUATION = re.compile(r"\\(?:\r\n|\r|\n)")


def extract_flag_argument(flag: str, text: str) -> str:
    """Return the unquoted argument of `flag`. `text` is the argument itself, or a command that contains `flag`."""
    if len(text) > MAX_ARGUMENT_LENGTH:
        raise EbbtideError(f"The input for {flag} is longer than the limit of {MAX_ARGUMENT_LENGTH // 1024} kB.")
    text = text.removeprefix("\ufeff").strip()
    is_command = text.startswith(("-", "aws ", "gcloud ", "#", "$ "))
    if is_command:
        _, *after_flag = re.split(rf"(?<!\S){flag}(?:\s+|=)", _CONTINUATION.sub("", text))
        if len(after_flag) != 1:
            raise EbbtideError(f"The command must contain {flag} exactly once. Pass only its argument instead.")
        text = after_flag[0]
    is_quoted = text.startswith(("'", '"'))
    if not is_command and not is_quoted:
        return text
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        argument = lexer.get_token() or ""
        # Accept whitespace around the commas of a list, although a shell would end the argument there.
        while not is_quoted and (token := lexer.get_token()) and _is_list_continuation(argument, token):
            argument += token
    except ValueError:
        raise EbbtideError(f"The argument of {flag} has an unterminated quote.") from None
    return argument


def _is_list_continuation(argument: str, token: str) -> bool:
    return not token.startswith("--") and (argument.endswith((",", "[")) or token.startswith((",", "]")))
