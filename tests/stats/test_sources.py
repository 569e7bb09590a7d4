"""Streamed files, Polars and Dask frames, and sparse factors give the results of a dense pandas frame."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from expfam_sym import InvalidSpec, fit_data, fit_glm, glm
from expfam_sym.stats.data import encoding, files

FORMULA = "y ~ scale(x) + bs(z, df=4) + g + C(site // 20)"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z = np.sort(rng.standard_normal(1500)), rng.random(1500)
    # The rows are sorted, so each partition has its own means and levels, and the first has no complete row.
    frame = pd.DataFrame({"x": x, "z": z, "g": np.repeat(list("cab"), 500), "site": np.arange(1500) // 25})
    frame = frame.assign(y=rng.poisson(np.exp(1 + 0.3 * x + z)), w=rng.random(1500), g=np.roll(frame.g, 130))
    frame.loc[:310, "z"] = np.nan
    return frame


def assert_same_results(source, frame, **options):
    options |= {"drop_missing": True, "weights": "w"}
    actual, expected = (glm("poisson", FORMULA, data, **options) for data in (source, frame))
    assert (actual.terms, actual.dropped) == (expected.terms, 311)
    for name in ("params", "bse", "llf", "deviance", "resid_pearson", "leverage"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6, atol=1e-10, err_msg=name)
    assert_allclose(pickle.loads(pickle.dumps(actual)).predict(frame[-5:]), expected.fittedvalues[-5:], rtol=1e-7)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_in_many_partitions(frame, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CSV_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(files, "PARQUET_BATCH_ROWS", 300)
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"data.{suffix}", index=False)
    assert_same_results(path, frame, groups="site")
    whole_column = "y ~ I(x - x.mean())"
    assert_allclose(glm("poisson", whole_column, path).params, glm("poisson", whole_column, frame).params)


def test_polars(frame):
    assert_same_results(pl.from_pandas(frame), frame)
    assert fit_data("poisson", pl.from_pandas(frame).lazy(), "y").parameters["lambda"] == pytest.approx(frame.y.mean())


@pytest.mark.slow
def test_dask_on_a_distributed_cluster(frame):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster):
        partitioned = dd.from_pandas(frame, npartitions=5)
        assert_same_results(partitioned, frame, cov_type="HC3")
        formulas = {"mu": "x ~ y", "sigma": "~ g"}
        assert_allclose(glm("normal", formulas, partitioned).params, glm("normal", formulas, frame).params, rtol=1e-7)
        assert fit_data("normal", partitioned, "x").parameters["sigma"] == pytest.approx(frame.x.std(ddof=0))


@pytest.mark.parametrize("options", [{"cov_type": "HC2"}, {"groups": "site"}])
def test_a_sparse_design_equals_the_dense_one(frame, options, monkeypatch):
    formulas = {"mu": "x ~ y + C(site)", "sigma": "~ w"}
    actual = glm("normal", formulas, frame, **options)
    monkeypatch.setattr(encoding, "MAX_DENSE_LEVELS", 100)
    expected = glm("normal", formulas, frame, **options)
    assert_allclose([actual.params, actual.bse], [expected.params, expected.bse], rtol=1e-6)
    assert_allclose(actual.predict(frame[:3]), expected.fittedvalues[:3], rtol=1e-7)


def test_collinear_columns_of_a_sparse_design_are_named(frame):
    with pytest.raises(InvalidSpec, match=r"collinear.*odd is a combination of C\(site\)\[T.1\], C\(site\)\[T.3\]"):
        glm("poisson", "y ~ C(site) + odd", frame.assign(odd=frame.site % 2))


def test_a_factor_stays_as_codes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.arange(40_000) % 500, "y": rng.poisson(3, 40_000)})
    glm("poisson", "y ~ 1", frame)  # imports
    tracemalloc.start()
    result = glm("poisson", "y ~ 0 + C(g)", frame)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40e6  # the indicator columns would take 160 MB
    assert_allclose(result.params, np.log(frame.groupby("g").y.mean()), rtol=1e-8)
    assert_allclose(result.bse, fit_glm("poisson", np.eye(500), frame.groupby("g").y.sum()).bse, rtol=1e-6)
