"""Results as JSON and CSV, and back."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from .. import limits
from ..errors import StudyError
from ..files import FilePath
from .base import Result

FORMAT = 1


def to_dict(result: Result) -> dict[str, Any]:
    fields = {f.name: getattr(result, f.name) for f in dataclasses.fields(result) if not f.name.startswith("_")}
    # Through JSON, which leaves only lists and dicts, and turns what is not finite into null.
    content = msgspec.json.encode({"format": FORMAT, "method": result.method, **fields}, enc_hook=_encoded)
    return dict(msgspec.json.decode(content))


def to_json(result: Result) -> bytes:
    return msgspec.json.format(msgspec.json.encode(to_dict(result.masked())), indent=1) + b"\n"


def to_csv(table: pl.DataFrame) -> str:
    """No cell starts a spreadsheet formula: text that would gets an apostrophe in front."""
    inert = pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")
    return flat(table).with_columns(inert).write_csv()


def flat(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(
        pl.col(name).cast(pl.List(pl.String)).list.join(" ") for name, t in table.schema.items() if t == pl.List
    )


def load(path: FilePath) -> Any:
    """A result that `save` or `rowless run --out` wrote, in this release or an earlier one."""
    from .cox import CoxFit, CoxKlFit
    from .identified import Identification
    from .integrated import IntegratedFit
    from .mixed import MixedFit
    from .regression import GlmFit
    from .transported import TransportFit

    kinds = {
        kind.method: kind for kind in (MixedFit, GlmFit, CoxFit, CoxKlFit, IntegratedFit, TransportFit, Identification)
    }
    file = Path(path) / "result.json" if Path(path).is_dir() else Path(path)
    try:
        content = msgspec.json.decode(limits.RESULT_FILE.read(file), type=dict[str, Any])
        if isinstance(content.get("format"), int) and content["format"] > FORMAT:
            raise StudyError(
                f'"{file}" has format {content["format"]}, which is newer than this rowless reads. Upgrade rowless.'
            )
        return msgspec.convert(content, kinds[content["method"]], dec_hook=_decoded)
    except (msgspec.MsgspecError, KeyError, TypeError, RecursionError, pl.exceptions.PolarsError) as error:
        raise StudyError(f'"{file}" is not a whole rowless result ({error}). Save or copy it again.') from None


def _encoded(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        return value.to_dicts()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise NotImplementedError(type(value))


def _decoded(kind: Any, value: Any) -> Any:
    if kind is pl.DataFrame:
        return pl.DataFrame(value, infer_schema_length=None).cast({pl.Null: pl.Float64})
    return np.array(value, float)
