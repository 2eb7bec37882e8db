import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import torchbelief as tb
from torchbelief.tables import Columns
from torchbelief.tables.writing import write_csv

CLEAN = pd.DataFrame(
    {"flow": [1234.5, np.nan, -0.25], "soil": ["clay", "sand", np.nan], "n": [1, 2, 3]}
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(text, encoding="utf-8", **options):
        path.write_bytes(text.encode(encoding))
        return tb.read_table(path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "flow,soil,n\n1234.5,clay,1\n,sand,2\n-0.25,,3",
        "flow;soil;n\r\n1234,5;clay;1\r\n?;sand;2\r\n-0,25;NA;3\r\n",
        "flow\tsoil\tn\r1.2345e3\tclay\t1\rN/A\tsand\t2\r\u22120.25\t?\t3\r",
        "sep=|\nflow|soil|n\n1 234.5|clay|1\n-|sand|2\n-.25||3\n",
        'Survey, 2026\n\nflow,soil,n\n"1,234.5",clay,1\n\n,,\n  \n,sand,2\n-0.25,,3\n\n',
        "Survey;;\n;;\nflow;soil;n\n1.234,5;clay;1\n;sand;2\n-0,25;;3\n",
        'flow , soil, n\n1234.5 , "clay", 1\n , "sand", 2\n-0.25 , "", 3\n',
        "flow,soil,n\n1234.5,clay,1,\n,sand,2,\n-0.25,,3,\n",
        ",flow,soil,n,\n,1234.5,clay,1,\n,,sand,2,\n,-0.25,,3,\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_spellings_of_one_table(read, text, encoding):
    pd.testing.assert_frame_equal(read(text, encoding), CLEAN)


@given(
    st.lists(
        st.tuples(st.floats(-1e6, 1e6), st.text('xy,;"\n ', max_size=5).map("a{}z".format)),
        min_size=1,
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_what_pandas_writes_is_read_back(read, rows, marks):
    table = pd.DataFrame([(0.5, "first"), *rows], columns=["value", "label"])
    text = table.to_csv(index=False, sep=marks[0], decimal=marks[1])
    pd.testing.assert_frame_equal(read(text), table, check_exact=True)


def test_codes_stay_text_and_a_model_decides_the_kinds(read):
    assert read("code,doors\n007,2\n12,more\n").to_numpy().tolist() == [
        ["007", "2"],
        ["12", "more"],
    ]
    like = Columns(["region", "size"], [["NA", "1.50"], None], named=True)
    table = read("SIZE,Region\n07,NA\n12,1.50\n", like=like)
    assert like.encode(like.select(table)).tolist() == [[0, 7], [1, 12]]


def test_letter_case_and_a_row_of_totals(read):
    table = read("soil,gene,n\nClay,AA,1\nclay,Aa,2\nclay,aa,4\nTotal,,7\n")
    assert table.to_dict("list") == {
        "soil": ["clay"] * 3,
        "gene": ["AA", "Aa", "aa"],
        "n": [1, 2, 4],
    }
    assert len(read("eclipse,n\npartial,1\nannular,2\ntotal,4\n")) == 3


def test_headers_that_are_short_or_numbers(read):
    assert list(read("n,k\nu,1,x\nv,2,y\nw,3,z\n")) == ["Unnamed: 0", "n", "k"]
    assert list(read("2024,2025,2026,k\n7,1,4,x\n")) == ["2024", "2025", "2026", "k"]
    assert read('share\n67%\n""\n1.5 %\n').share.fillna(0).tolist() == [67, 0, 1.5]


def test_an_open_decimal_mark_must_be_given(read):
    text = "a;b\n1,234;x\n2,500;y\n"
    with pytest.raises(ValueError, match=r"'1,234' in column 'a'.*--decimal"):
        read(text)
    assert read(text, decimal=",").a.tolist() == [1.234, 2.5]
    assert read(text, decimal=".").a.tolist() == [1234, 2500]
    assert read("a;b\n1,234;0,5\n").a.tolist() == [1.234]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,a\n1,2\n", "more than one column is named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "5,6,7"),
        ('a,b\n1,x\n2,"y\n3,z\n', "quote"),
        ("a;b\n1.5;x\n2,5;y\n", "another decimal mark"),
        ("a\n" + "\n".join("123456789") + "\nbroken\n", "'broken' in column 'a', row 9"),
    ],
)
def test_what_is_unclear_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_text_is_not_written_as_a_formula():
    output = io.StringIO()
    write_csv(pd.DataFrame({"=a": ["=1+1", "@x", "-", "-1.5", "ok"], "b": -1}), output)
    assert output.getvalue().split() == ["'=a,b", "'=1+1,-1", "'@x,-1", "-,-1", "-1.5,-1", "ok,-1"]
