import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from rowless.demo.generator import write_network
from rowless.demo.tour import write_studies
from rowless.sites import live, spilled_sums
from servers import postgres, postgres_server, spark  # noqa: F401 - fixtures
from support import FIXTURES

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def trial():
    return pl.read_csv(FIXTURES / "trial.csv")


@pytest.fixture(params=["in memory", "spilled", "in SQL"])
def either_way(request, monkeypatch):
    """Runs a test once for each way of taking the sums."""
    monkeypatch.setattr(live, "NARROW", -1 if request.param == "in memory" else 10_000)
    if request.param != "in memory":
        monkeypatch.setattr(live, "FRAME_CELLS", 0)
        monkeypatch.setattr(live, "RESIDENT_CELLS", 0)
        monkeypatch.setattr(spilled_sums, "BATCH_CELLS", 800)
    if request.param == "in SQL":
        monkeypatch.setattr(live, "SpilledSums", live.SqlSums)


@pytest.fixture(scope="session")
def hospitals(tmp_path_factory):
    """The demo's sites and study files."""
    folder = tmp_path_factory.mktemp("hospitals")
    return write_network(folder / "sites", 12_000, 0), write_studies(folder / "studies")
