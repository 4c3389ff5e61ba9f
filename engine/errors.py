"""What rowless raises, and the wording that its messages share."""

import difflib
from collections.abc import Iterable, Sequence

SMALL_COUNT = 5  # counts from 1 to SMALL_COUNT - 1 appear in no message and no saved result


class RowlessError(Exception):
    """Something was refused. The message names the cause and the remedy."""

    exit_code = 2


class StudyError(RowlessError):
    """The study file, formula, diagram or an argument is wrong."""


class DataError(RowlessError):
    """The data cannot be read, or cannot support the model."""


class ExchangeError(RowlessError):
    """An exchange file does not belong to this study, round or site."""


class DisclosureError(RowlessError):
    """An answer would say too much about a few patients."""

    exit_code = 3


class Waiting(RowlessError):
    """A study by files has written its questions and waits for answers."""

    exit_code = 75

    def __init__(self, message: str, sites: Sequence[str] = (), round: int = 0) -> None:
        super().__init__(message)
        self.sites, self.round = tuple(sites), round
        self.provisional: dict[str, float] = {}  # the estimates so far, by term


class RowlessWarning(UserWarning):
    """Something to know about a result; also kept in its `warnings`."""


def listing(names: Iterable[object], most: int = 8, last: str = "and") -> str:
    """`"a", "b" and "c"`, cut short after `most` names."""
    quoted = [f'"{name}"' for name in names]
    if len(quoted) > most:
        return f"{', '.join(quoted[:most])} and {len(quoted) - most} more"
    return f" {last} ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]])) or "none"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f'Did you mean "{by_folded[nearest[0]]}"?'
    return f"The choices are {listing(by_folded.values(), most=12)}."


def one_of(argument: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise StudyError(f'{argument} must be {listing(choices, last="or")}, not "{value}".')


def few(count: float) -> str:
    """A count of patients or rows as a message may show it."""
    return f"fewer than {SMALL_COUNT}" if 0 < count < SMALL_COUNT else f"{int(count):,}"
