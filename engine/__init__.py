"""Statistics across hospitals without moving patient rows."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DataError, DisclosureError, ExchangeError, RowlessError, RowlessWarning, StudyError, Waiting

if TYPE_CHECKING:
    from .analyses.cox import cox
    from .analyses.coxkl import coxkl
    from .analyses.glm import glm
    from .analyses.identify import identify
    from .analyses.integrate import integrate
    from .analyses.lmm import lmm
    from .analyses.network import learn_network, read_network
    from .analyses.pda import pda_answer, pda_fit, pda_start
    from .analyses.run import answer, cohort, run, to_sql
    from .analyses.transport import transport
    from .results.storage import load
    from .sources.places import configure, connect
    from .sources.source import Source

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "DisclosureError",
    "ExchangeError",
    "RowlessError",
    "RowlessWarning",
    "Source",
    "StudyError",
    "Waiting",
    "answer",
    "cohort",
    "configure",
    "connect",
    "cox",
    "coxkl",
    "glm",
    "identify",
    "integrate",
    "learn_network",
    "lmm",
    "load",
    "pda_answer",
    "pda_fit",
    "pda_start",
    "read_network",
    "run",
    "to_sql",
    "transport",
]

# Loaded on first use, so that `rowless --help` waits for no library.
_HOMES = {
    **{name: f"analyses.{name}" for name in ("cox", "coxkl", "glm", "identify", "integrate", "lmm", "transport")},
    **dict.fromkeys(("learn_network", "read_network"), "analyses.network"),
    **dict.fromkeys(("pda_answer", "pda_fit", "pda_start"), "analyses.pda"),
    **dict.fromkeys(("answer", "cohort", "run", "to_sql"), "analyses.run"),
    **dict.fromkeys(("configure", "connect"), "sources.places"),
    "load": "results.storage",
    "Source": "sources.source",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
