"""The forms in which an external model can be given."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..errors import StudyError
from ..results.regression import Regression
from ..sources.places import connect
from ..study.design import INTERCEPT, Design
from ..study.file import Study
from ..study.model import Score


def read_external(external: Any) -> tuple[list[Score], list[Design]]:
    """Each model as a column's name or as coefficients, and the designs of those that were results."""
    models = [_opened(model) for model in (external if isinstance(external, list | tuple) else [external])]
    if not models:
        raise StudyError("external lists no model. Give coefficients, a score column or a result, or use cox.")
    return [_score(model) for model in models], [model.design for model in models if isinstance(model, Regression)]


def from_study(study: Study, external: Any) -> Any:
    """In a study file, the name of a file is taken from the study's folder."""
    if isinstance(external, list):
        return [from_study(study, model) for model in external]
    return study.beside(external) if _is_file(external) else external


def _is_file(model: Any) -> bool:
    return isinstance(model, PathLike) or (isinstance(model, str) and model.lower().endswith((".json", ".csv")))


def _opened(model: Any) -> Any:
    if not _is_file(model):
        return model
    if Path(model).suffix.lower() == ".json":
        from ..results.storage import load

        return load(model)
    with connect(model) as source:
        table = source.collect()
    if table.width != 2 or not table.dtypes[1].is_numeric() or table[:, 0].is_duplicated().any():
        raise StudyError(f'"{model}" must have two columns, each term once and its coefficient as a number.')
    try:  # a file without a header has its first coefficient there
        first = {table.columns[0]: float(table.columns[1].replace(",", "."))}
    except ValueError:
        first = {}
    return first | dict(table.cast({table.columns[0]: pl.String}).iter_rows())


def _score(model: Any) -> Score:
    if isinstance(model, str):
        return model
    if isinstance(model, Regression):
        model = {term: value for term, value in model.coefficients.select("term", "estimate").iter_rows() if value}
    if not isinstance(model, Mapping):
        raise StudyError(
            "An external model is a mapping of term to coefficient, the name of a score column, or a result."
        )
    for term, value in model.items():
        if not isinstance(term, str) or not isinstance(value, int | float | np.number) or not math.isfinite(value):
            raise StudyError(f'The external coefficient of "{term}" is not a number. Mend it, or leave the term out.')
    coefficients = {term: float(value) for term, value in model.items() if term not in (INTERCEPT, "(Intercept)")}
    if not any(coefficients.values()):
        raise StudyError("An external model has no coefficient other than 0, so its score is constant. Leave it out.")
    return coefficients
