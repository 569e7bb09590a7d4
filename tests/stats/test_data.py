"""Data files as people save them: the right table, or the row and the cause."""

import numpy as np
import pandas as pd
import pytest

from expfam_sym.errors import InvalidSpec
from expfam_sym.generated import categorical, gamma, normal
from expfam_sym.stats import fit_data, glm
from expfam_sym.stats.data.files import DataFile

PLAIN = "x,g\n1.5,a\n2.5,b\n4,a\n7,b\n"


@pytest.fixture
def save_file(tmp_path):
    def save(text, name="data [1].csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        *(PLAIN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("a\n", "a\r\n  \n"),
        PLAIN.replace("g\n", "g,note\n").replace("a\n", "a,'til noon\n").replace("b\n", 'b,"5, Main St\nLyon\'"\n'),
        PLAIN.replace("\n", "\n\n"),
        PLAIN.replace("\n", ",\n"),
        "\n,\n" + PLAIN + ",\n",
        PLAIN.replace("x,g", " X ,G"),
        PLAIN.replace("1.5,a", '"15e-1","a"').rstrip(),
    ],
)
def test_the_same_table(save_file, text):
    assert pd.concat(DataFile(save_file(text)).read_frames(["x", "g"])).to_dict("list") == {
        "x": [1.5, 2.5, 4, 7],
        "g": list("abab"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Heights\n" + PLAIN, r"first row \('Heights'\) is a title"),
        ("Heights,\n,\n" + PLAIN, r"first row \('Heights'\) is a title"),
        ("x;g\n1,5;a\n2,5;b\n", "row 1: x is '1,5'.*decimal comma"),
        ("x\n1,5\n2,5\n", "row 1: x is '1,5'.*decimal comma"),
        (PLAIN.replace("2.5", "2,5"), r"header has 2 fields and row 2 \('2,5,b'\) has 3"),
        (PLAIN.replace("2.5", "two"), "row 2: x is 'two', which is not a number"),
        (PLAIN.replace("2.5", "#2.5"), "row 2: x is '#2.5'"),
        (PLAIN.replace("2.5", ""), "row 2: x is missing"),
        (PLAIN.replace("2.5", "NA"), "row 2: x is missing"),
        ('x\n1\n""\n2\n', "row 2: x is missing"),
        (PLAIN.replace("4", "-4"), "row 3: x = -4 is outside the support"),
        (PLAIN + "15,Total\n", "row 5 is labelled 'total'"),
        ("x,g\n1,a\n2,a\n3,a\n4,a\n5,a\n6,a\n21,\n", "row 7 has an empty label"),
        (PLAIN + "15,Total\n3.75,Average\n", "row 5 is labelled 'total'"),
        (PLAIN + "3.8,Mean:\n", "row 5 is labelled 'mean'"),
        (PLAIN.replace("g\n", "g\n15,GRAND TOTAL\n"), "row 1 is labelled 'total'"),
        ("x,g\n1,a\n2,a\n3,a total\n4,b\n5,b\n9,b total\n", "row 3 is labelled 'total'"),
        ("x,g\n1,a\n2,a\n1.5,avg\n4,b\n6,b\n5,avg\n", "row 3 is labelled 'avg'"),
        ('x,g\n1,"a\n2,b\n3,c"\n4,d\n', "row 1: a quote .* is not closed"),
        ('x,g\n1,a\n2,"b\n3,c\n', "row 2: a quote .* is not closed"),
        (PLAIN.replace("2.5,b", "2.5"), "header has 2 fields and row 2"),
        (PLAIN.replace("2.5", "2_5"), "row 2: x is '2_5'"),
        (PLAIN.replace("x,g", "x,x"), "names 2 columns x"),
        (PLAIN.replace("x,g\n", ""), "must be the header, names '1.5', 'a'"),
        ("x;g\n987;a\n1.520;b\n", "row 2: x is '1.520' among integers"),
        (PLAIN + PLAIN, "row 5 repeats the header"),
        ("x,g\n", "no rows"),
        ("", "is empty"),
        (PLAIN.replace("a", "é").encode("latin-1"), "UTF-8"),
    ],
)
def test_an_ambiguous_file_is_rejected(save_file, text, message):
    with pytest.raises(InvalidSpec, match=message):
        fit_data(gamma, save_file(text), ["x"])


@pytest.mark.parametrize(
    "text",
    [
        "x\n1\n2\n3\n4\n10\n",
        "x,g\n2,total\n3,partial\n7,total\n",
        "x,g\n1,good\n2,poor\n9,average\n",
        "x\n1\n1\n2\n2\n4\n6\n16\n0\n",
        "x,g\n3,a\n5,b\n4,average\n1,average\n7,average\n",
    ],
)
def test_an_observation_is_not_taken_for_a_total(save_file, text):
    assert fit_data(normal, save_file(text), ["x"]).parameters["mu"] == pytest.approx(4)


@pytest.mark.parametrize(("line", "message"), [("oops,a", "row 70001: x is 'oops'"), ("1,a,b", "row 70001 .* has 3")])
def test_an_error_late_in_a_file(save_file, line, message):
    with pytest.raises(InvalidSpec, match=message):
        fit_data(normal, save_file("x,g\n" + "1,a\n2,b\n" * 35_000 + f"{line}\n3,a\n"), ["x"])


def test_a_first_observation_is_not_taken_for_the_header(save_file):
    with pytest.raises(InvalidSpec, match="must name the columns"):
        fit_data(normal, save_file("1.5\n2\n4\n"))


@pytest.mark.parametrize("text", ["x,\n1,\n2,\n6,\n", ",x\n0,1\n1,2\n2,6\n"])
def test_a_column_without_a_name_is_not_the_one_to_fit(save_file, text):
    assert fit_data(normal, save_file(text)).parameters["mu"] == pytest.approx(3)


def test_dropped_rows_are_counted(save_file):
    result = fit_data(normal, save_file(PLAIN + ",a\n"), ["x"], drop_missing=True)
    assert (result.rows, result.dropped, result.parameters["mu"]) == (4, 1, 3.75)


def test_a_stray_word_does_not_turn_numbers_into_classes(save_file):
    path = save_file("y,x\n1,2\n2,2\n4,high\n5,high\n")
    with pytest.raises(InvalidSpec, match=r"row 3: x is 'high'.*write C\(x\)"):
        glm(normal, "y ~ x", path)
    assert glm(normal, "y ~ C(x)", path).params.to_dict() == pytest.approx({"Intercept": 1.5, "C(x)[T.high]": 3})


def test_parquet(tmp_path):
    columns = {"x y": [1.5, 2.5, 4, None], "b": [True, False, False, None]}
    pd.DataFrame(columns).to_parquet(tmp_path / "data.parquet")
    result = glm(normal, "`x y` ~ b", tmp_path / "data.parquet", drop_missing=True)
    assert result.dropped == 1
    np.testing.assert_allclose(result.params, [3.25, -1.75])


def test_a_first_quoted_cell_may_come_late(save_file):
    assert fit_data(normal, save_file("x,g\n" + "1,a\n2,b\n" * 15_000 + '3,"c, d"\n'), ["x"]).rows == 30_001


def test_a_directory_name_is_not_a_column(tmp_path):
    (directory := tmp_path / "x=10").mkdir()
    pd.DataFrame({"x": [1, 2, 6]}).to_parquet(directory / "data.parquet")
    assert fit_data(normal, directory / "data.parquet").parameters["mu"] == 3


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        (["1.10", "1.2", "1.1"], ["1.1", "1.10", "1.2"]),
        (["01", "001", "1"], ["001", "01", "1"]),
        (["9007199254740993", "9007199254740992", "7"], [7, 9007199254740992, 9007199254740993]),
        (["10", "9", "x"], ["9", "10", "x"]),
        (["caf\u00e9", "cafe\u0301", " tea"], ["caf\u00e9", "tea"]),
    ],
)
def test_labels_are_text(save_file, labels, levels):
    path = save_file("g,y\n" + "".join(f"{label},{i}\n" for i, label in enumerate(labels * 2)))
    assert fit_data(categorical, path, ["g"]).levels == levels
    assert glm(normal, "y ~ C(g)", path).terms[1:] == [f"C(g)[T.{level}]" for level in levels[1:]]


def test_labels_that_differ_in_case_are_ambiguous():
    with pytest.raises(InvalidSpec, match=r"'AA' and 'Aa'.*--case-sensitive"):
        fit_data(categorical, ["AA", "Aa", "aa"])
    assert fit_data(categorical, ["AA", "Aa", "aa"], case_sensitive=True).levels == ["AA", "Aa", "aa"]
