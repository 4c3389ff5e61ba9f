"""The command line: parse, call an analysis, print. No library is loaded until a command needs it."""

import os
import re
import sys
import warnings
from collections.abc import Sequence

from ..errors import RowlessError, RowlessWarning
from .arguments import READING, parser


def main(arguments: Sequence[str] | None = None) -> int:
    given = parser().parse_args(arguments)
    from . import commands
    from .output import progress, say

    try:
        with warnings.catch_warnings(), progress(quiet=given.quiet):
            warnings.simplefilter("ignore", RowlessWarning)  # they are printed with the result
            commands.set_resources(given)
            code: int = getattr(commands, given.command)(given)
            sys.stdout.flush()
            return code
    except RowlessError as error:
        say(f"Error: {_with_flags(str(error))}", sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        say("Stopped. Nothing was left half written.", sys.stderr)
        return 130
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _with_flags(message: str) -> str:
    """Messages name `connect`'s arguments, which are flags here."""
    message = re.sub(r"\bmissing=\[\.\.\.\]", "--missing WORD", message)
    return re.sub(
        rf"(?<![\w\"])({'|'.join(READING)})=(\"?)",
        lambda m: f"--{m[1].replace('_', '-')}{' ' * bool(m[2])}{m[2]}",
        message,
    )
