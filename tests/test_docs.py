"""Runs every example in the README and the manual, page by page, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from servers import load_postgres

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def examples(page):
    """A `console` block installs or measures, and a `text` block is a drawing."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [(language, text) for language, text in blocks if language not in ("console", "text")]


def shell(script, folder, **variables):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stderr}"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    shell("rowless demo", folder := tmp_path_factory.mktemp("demo"))
    return folder / "rowless-demo"


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, demo, tmp_path, monkeypatch, request):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    if ("sh", "rowless demo\n") not in examples(page):
        shutil.copytree(demo, tmp_path / demo.name)
    variables = {}
    if "$WAREHOUSE" in page.read_text("utf-8"):
        variables["WAREHOUSE"], connection = request.getfixturevalue("postgres")
        for table in (demo / "sites" / "north").iterdir():
            load_postgres(connection, "cdm", table.stem, pl.read_parquet(table))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # an example may call `configure`
    namespace = {}
    for language, text in examples(page):
        if language == "toml":
            Path(re.match(r"# (\S+)", text)[1]).write_text(text, "utf-8")
        elif language == "sh":
            shell(text, tmp_path, **variables)
        else:
            assert language == "python"
            exec(compile(text, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
