"""Formulas mean what they say, or are rejected with the fix."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from expfam_sym import InvalidSpec, glm

AGES = np.arange(20, 90)
FRAME = pd.DataFrame(
    {"age": AGES, "y": 0.01 * AGES**2 + np.sin(AGES), "g": np.where(AGES % 3, "a", "b"), "old": AGES > 50}
)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "Int8", "float16", "int8[pyarrow]"])
def test_arithmetic_does_not_wrap_around(dtype):
    result = glm("normal", "y ~ I(-age) + I(age**12)", FRAME.astype({"age": dtype}))
    assert_allclose(result.params, glm("normal", "y ~ I(-age) + I(age**12)", FRAME.astype({"age": float})).params)
    assert 0 < result.params.iloc[2] < 1e-22


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        *(
            (f"y ~ age + {term}", "I(age**2)")
            for term in ("I(age^2)", "age^2", "age**2", "(age)^2", "age*age", "age:age")
        ),
        ("y ~ log(age)^3", "I(log(age)**3)"),
        ("y^2 ~ age", "I(y**2)"),
        ("y - age ~ g", "I(y - age)"),
        ("y ~ I(old + (age > 70))", "logical or"),
    ],
)
def test_an_operator_that_is_not_arithmetic_is_rejected(formula, advice):
    with pytest.raises(InvalidSpec) as raised:
        glm("normal", formula, FRAME)
    assert advice in str(raised.value)


def test_a_power_of_a_sum_gives_interactions():
    assert glm("normal", "y ~ (age + g)^2", FRAME).terms == ["Intercept", "age", "g[T.b]", "age:g[T.b]"]


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_columns(backend):
    frame = FRAME.convert_dtypes(dtype_backend=backend)
    frame.loc[3, "age"] = frame.loc[4, "g"] = frame.loc[5, "old"] = pd.NA
    with pytest.raises(InvalidSpec, match="row 3: age is missing"):
        glm("normal", "y ~ age + g + old", frame)
    result = glm("normal", "y ~ age + g + old", frame, drop_missing=True)
    assert_allclose(result.params, glm("normal", "y ~ age + g + old", FRAME.drop([3, 4, 5])).params)


@pytest.mark.parametrize(
    "convert", [lambda dates: dates, lambda dates: dates.strftime("%Y-%m-%d"), lambda dates: dates.date]
)
def test_dates_need_a_unit(convert):
    frame = FRAME.assign(date=convert(pd.to_datetime(AGES, unit="D")))
    with pytest.raises(InvalidSpec, match=r"days\(date\)"):
        glm("normal", "y ~ date", frame)
    assert_allclose(glm("normal", "y ~ days(date)", frame).params, glm("normal", "y ~ age", frame).params)


@pytest.mark.parametrize(
    "term",
    [
        "I(age + open('marker', 'w').write('a'))",
        "{__import__('os').getpid() + age}",
        "np.load('marker')",
        "I(age.to_csv('marker'))",
        "I([a for a in age])",
        "I((lambda: age)())",
        "I(age + 9**9**9)",
        "C(g, levels=['a'] * 10**10)",
        "np.log(age, where=np.__dict__)",
    ],
)
def test_restricted_formulas_run_no_python(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidSpec, match="only columns, arithmetic"):
        glm("normal", f"y ~ {term}", FRAME, allow_python=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "term",
    [
        "np.log(age)",
        "sqrt(age)",
        "I((age - 50)**2 / 1e3)",
        "bs(age, df=4)",
        "C(g, contr.treatment('b'))",
        "I(g == 'a')",
        "C(age // 30)",
    ],
)
def test_restricted_formulas_have_the_usual_terms(term):
    assert glm("normal", f"y ~ {term}", FRAME, allow_python=False).llf > glm("normal", "y ~ 1", FRAME).llf
