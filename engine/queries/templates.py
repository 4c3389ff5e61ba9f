"""Templates are written in DuckDB's dialect and translated for other engines.

Whatever goes into one is SQL already: names through `identifier`, values through `text_literal` or `number`.
"""

import functools
import re
from importlib import resources
from typing import Any

import jinja2


def number(value: float) -> str:
    """A literal that is a DOUBLE, with every digit; DuckDB and Spark read 0.1 as a DECIMAL."""
    text = repr(float(value))
    text = text if "e" in text else f"{text.removesuffix('.0')}e0"
    return f"({text})" if text.startswith("-") else text


def flag(condition: str) -> str:
    return f"CASE WHEN {condition} THEN 1 ELSE 0 END"


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.sql").render(**values).strip()


@functools.cache
def _environment() -> jinja2.Environment:
    def load(name: str) -> str:
        text = resources.files(f"{__name__.partition('.')[0]}.sql").joinpath(name).read_text(encoding="utf-8")
        return re.sub(r"(?m)^\s*--.*\n", "", text)  # comments are for the template's reader

    return jinja2.Environment(
        loader=jinja2.FunctionLoader(load), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
