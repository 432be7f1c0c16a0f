import pytest

from nept_gam.sources import coded, parquet


@pytest.fixture(autouse=True)
def _small_tables_stream(monkeypatch):
    """Small tables take the path of large ones: many batches, read again in every pass."""
    monkeypatch.setattr(coded, "KEPT_BYTES", 0)
    monkeypatch.setattr(coded, "GATHERED_VALUES", 2000)
    monkeypatch.setattr(parquet, "BATCH_VALUES", 1 << 17)
