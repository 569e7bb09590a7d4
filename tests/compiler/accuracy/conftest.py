import pytest


@pytest.fixture
def forbid_mpmath(monkeypatch):
    """Fail the test if a catalog module evaluates an element in mpmath."""
    monkeypatch.setattr("expfam_sym.kernels.evaluation._evaluate_point", lambda *_: pytest.fail("not vectorised"))
