"""The fixture that runs a test in each framework."""

import pytest

from support.backends import Jax, Torch


@pytest.fixture(params=[pytest.param(Jax, marks=pytest.mark.slow), Torch], ids=["jax", "torch"])
def fw(request):
    """JAX compiles for seconds in each test, so by default only the tests that name it run it."""
    return request.param()
