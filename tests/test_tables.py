import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import torchbelief as tb
from torchbelief.tables import Columns, delimited
from torchbelief.tables.options import Reading
from torchbelief.tables.reading import read_batches
from torchbelief.tables.times import moments
from torchbelief.tables.unlearnable import why_unlearnable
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


@pytest.mark.parametrize(
    "text",
    [
        "flow  soil   n\n 1234.5 clay  1\n  ?\tsand 2 \n-0.25  ?    3\n",
        "flow,soil,n\n1234.5,clay,1\n,sand,2\n(0.25),,3",
        "flow,soil,n\n1234.5,clay,1\n,sand,2\n0.25-,,3",
        "flow soil n\n1234,5 clay 1\nNA sand 2\n-0,25 NA 3\n",
        "flow\tsoil\tn\n1234.5\t\tclay\t1\n?\tsand\t\t2\n-0.25\t?\t3",
        "flow,soil,n\nl/s,,count\n1234.5,clay,1\n,sand,2\n-0.25,,3",
        "flow,soil,n\n1234.5,clay,1\nflow,soil,n\n,sand,2\n-0.25,,3\n# the end\n",
        "% made up\n@RELATION r\n@attribute 'flow' real\n@attribute soil {clay, 'sand'}\n"
        "@attribute n integer\n@data\n1234.5,clay,1\n% c\n?,'sand',2\n{0 -0.25, 1 ?, 2 3}\n",
        "@relation r\r\n@attribute flow real[-1.0, 2e3]\r\n@attribute soil{clay,sand}\r\n"
        "@attribute n integer [1, 3]\r\n@inputs flow, soil\r\n@outputs n\r\n@data\r\n"
        "1234.5, clay, 1\r\n<null>, sand, 2\r\n-0.25, ?, 3\r\n",
    ],
)
def test_other_layouts(read, text):
    pd.testing.assert_frame_equal(read(text), CLEAN, check_dtype=False)


def test_spreadsheets_parquet_and_gzip(tmp_path):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["made up"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame(columns=["A title"]).to_excel(book, sheet_name="Data", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    CLEAN.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    CLEAN.to_csv(tmp_path / "t.csv.gz", index=False)
    for name in ("t.parquet", "t.csv.gz", "t.xlsx"):
        pd.testing.assert_frame_equal(table := tb.read_table(tmp_path / name), CLEAN)
    assert "'Data', and not 'Notes'" in table.attrs["notes"][0]
    assert list(tb.read_table(tmp_path / "t.xlsx", sheet="notes")) == ["About"]
    (tmp_path / "t.xlsx").write_text("a,b")
    with pytest.raises(ValueError, match="not a spreadsheet"):
        tb.read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("encoding", "header", "word"),
    [
        ("cp1252", "temp °C,état", "São"),
        ("cp1252", "Größe,Stadt", "Köln"),
        ("gbk", "温度,故障类型", "不平衡"),
        ("big5", "溫度,故障類型", "不對中"),
        ("utf-16-be", "温度,state", "ok"),
        ("cp1252", "n,place", "café"),
    ],
)
def test_encodings(read, encoding, header, word):
    table = read(f"{header}\n" + "1.5,plain\n" * 20_000 + f"2.5,{word}\n", encoding)
    assert [*table, table.iloc[-1, 1]] == [*header.split(","), word]


@pytest.mark.parametrize(
    "text",
    ["5.1,3.5,a\n4.9,3,b\n", "?,7,a\n1,2,b\n", "1,2,3\n2,1,3\n1,3,2\n", "x,y,a\nx,n,a\nz,y,b\n"],
)
def test_headerless_files(read, text):
    table = read(text)
    assert (list(table), len(table)) == (["column1", "column2", "column3"], text.count("\n"))
    assert "no header" in table.attrs["notes"][0]
    assert list(read(text, names=["p", "q", "r"])) == ["p", "q", "r"]
    assert len(read(text, header=True)) == len(table) - 1


def test_guesses_can_be_overridden(read):
    assert read("a,b\nx,y\n", header=False).shape == (2, 2)
    assert read("old,head\nk,n\nu,007\n", skip_lines=1, as_numbers=["n"]).n.tolist() == [7]
    assert read("k,n\nNA,-999\nu,1\n", missing=["-999"]).fillna(0).to_numpy().tolist() == [
        ["NA", 0],
        ["u", 1],
    ]
    assert read("zone\nEU\nNA\nAS\n").zone.tolist() == ["EU", "NA", "AS"]
    assert read("a:b\n1:2\n", separator=":").b.tolist() == [2]
    assert read("n\n1\n2\n3\nmany\n", as_text=["n"]).n.tolist() == ["1", "2", "3", "many"]
    with pytest.raises(ValueError, match="'many' in column 'n', row 3"):
        read("n\n1\n2\n3\nmany\n")


@given(st.integers(1, 200), st.integers(0, 99))
def test_batches_join_to_the_whole(tmp_path_factory, size, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("batches") / "t.csv"
    table = pd.DataFrame({"x": random.random(60), "k": random.choice(['a\r\n"b', "c;d", "e"], 60)})
    pd.concat([table, pd.DataFrame({"x": [table.x.sum()], "k": "Total"})]).to_csv(
        path, sep=";", decimal=",", index=False
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_CHARACTERS", size)
        patch.setattr(delimited, "_LINES_TO_JUDGE", 20)
        parts = list(read_batches(path, Reading(like=Columns.of(table)), []))
    assert len(parts) > 1
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), table)


@pytest.mark.parametrize(
    ("row", "last"),
    [
        ("7,2.5,03:00,x", [7, 2.5, "03:00", "x"]),
        ("007,2.5,late,x", ["007", 2.5, "late", "x"]),
        (" 007,2.5,late,x", ["007", 2.5, "late", "x"]),
        ("7.5,2,late,x", [7.5, 2, "late", "x"]),
        ("NA,-nan,late, x ", [-1, -1, "late", "x"]),
        ("NA,NA,,", [-1, -1, -1, -1]),
        (",,,", [1, 0.5, "early", "y"]),
        ("n,v,time,k", [1, 0.5, "early", "y"]),
        ("# the end", [1, 0.5, "early", "y"]),
    ],
)
def test_a_late_row_is_read_like_an_early_one(read, monkeypatch, row, last):
    monkeypatch.setattr(delimited, "_PART_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "_PART_CHARACTERS_PER_COLUMN", 1)
    table = read("n,v,time,k\n" + "1,0.5,early,y\n" * 300 + row)
    assert len(table) == 300 + (last[2] != "early")
    assert table.iloc[-1].astype(object).fillna(-1).tolist() == last


def test_late_faults_among_plain_numbers(read):
    assert len(read("0,1\n" + "5,0.5\n" * 300 + "0,1\n", header=True)) == 300
    with pytest.raises(ValueError, match="'0x1F' in column 'n', row 300"):
        read("n,v\n" + "1,0.5\n" * 300 + "0x1F,2\n")
    with pytest.raises(ValueError, match="a quote opens in row 300"):
        read("v,k\n" + "0.5,x\n" * 300 + '1,"y\n2,z\n')


@pytest.mark.parametrize(
    ("name", "cells", "left_out"),
    [
        *[(name, [1, 2], True) for name in ("ID", "pump_id", "PassengerId", "Serial No.", "编号")],
        *[(name, range(99), False) for name in ("acid", "NO", "humid", "refractive_index", "year")],
        *[
            ("t", [text], True)
            for text in ("31.03.2026", "3/1/26 2:05 PM", "3 Jan 2026", "14:05:00")
        ],
        ("ratio", ["1:10", "1:20"], False),
    ],
)
def test_columns_that_are_not_learned_from(name, cells, left_out):
    assert bool(why_unlearnable(name, pd.Series(cells))) == left_out


def test_the_order_of_dates():
    assert moments(pd.Series(["13.01.2026", "02.02.2026", "01.01.2026"])).tolist() == [1, 2, 0]
    assert moments(pd.Series(["1/13/26 1:00 PM", "1/13/26 9:00 AM"])).tolist() == [1, 0]
    with pytest.raises(ValueError, match="day or the month first"):
        moments(pd.Series(["01/02/2026", "02/01/2026"]))


ROWS = "1.5,20,ok\n2.5,31,bad\n3.1,25,ok\n4.2,28,bad\n"


@pytest.mark.parametrize(
    "head",
    [
        "Site:,A,Line 2\nflow,temp,state",
        "Site,A,Line 2\n,,\nflow,temp,state",
        "#logger v1, site A, 2024\nflow,temp,state",
        "Sensors,,Result\nflow,temp,state\nl/s,C,",
        "Pump test,March,\nflow,temp,state",
        "".join(f"key {n},{n}\n" for n in range(8)) + "\nflow,temp,state",
        "# flow,temp,state",
    ],
)
def test_the_header_is_found_under_metadata(read, head):
    pd.testing.assert_frame_equal(read(f"{head}\n{ROWS}"), read(f"flow,temp,state\n{ROWS}"))


@pytest.mark.parametrize(
    ("text", "names", "first"),
    [
        ("flow\n4,9\n5,1\n", ["flow"], [4.9]),
        ("a,k,\n1,x,seen\n2,y,seen\n", ["a", "k", "Unnamed: 2"], [1, "x", "seen"]),
        ("Site,A\nBy,Bo\n\nflow,k\n1.5,ok\n2.5,bad\n", ["flow", "k"], [1.5, "ok"]),
        (
            "63,125,250,k\n61.2,58,40,ok\n60,57,44,ok\n",
            ["63", "125", "250", "k"],
            [61.2, 58, 40, "ok"],
        ),
        ("0,1,ok\n1,1,bad\n1,0,ok\n", ["column1", "column2", "column3"], [0, 1, "ok"]),
        ("1,2,3\n", ["column1", "column2", "column3"], [1, 2, 3]),
        ("Pump test\n1.5,ok\n2.5,ok\n", ["column1", "column2"], [1.5, "ok"]),
        ("# a b\n1.5 2\n3 4\n", ["a", "b"], [1.5, 2]),
        ("a,b,c,d\n$5.3,5.3 l/s,5%,2A\n$6,6 l/s,0,3A\n", list("abcd"), [5.3, 5.3, 5, "2A"]),
    ],
)
def test_names_and_the_first_row(read, text, names, first):
    table = read(text)
    assert (list(table), table.iloc[0].tolist()) == (names, first)


def test_what_a_model_or_a_file_settles(read, tmp_path):
    like = Columns(["column2", "column3"], [None, None], named=True)
    assert list(read("8.1,30\n2,40\n", like=like)) == like.names
    assert len(read("column2,column3\n-,-\n8,30\n2,40\n", like=like)) == 3
    with pytest.raises(ValueError, match="'ERR' in column 'column2', row 0"):
        read("column2,column3\nERR,ERR\n8,30\n2,40\n", like=like)
    assert read("flow,k\n1,好\n2,坏\n", "gbk").k.tolist() == ["好", "坏"]
    CLEAN.set_index("flow").to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(tb.read_table(tmp_path / "t.parquet"), CLEAN)


def test_parquet_has_the_same_columns_whole_and_in_batches(tmp_path):
    CLEAN.rename_axis("k").to_parquet(path := tmp_path / "t.parquet", row_group_size=2)
    parts = pd.concat(read_batches(path, Reading(), []), ignore_index=True)
    pd.testing.assert_frame_equal(tb.read_table(path), parts)
