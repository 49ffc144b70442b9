"""`from-table` on text, against the values that the csv module wrote."""

import bz2
import csv
import gzip
import io
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pyarrow import csv as arrow_csv

import tensorprep
from tensorprep.backend import native
from tensorprep.cli.process import run_command
from tensorprep.io.table import records


def read(cli, content, options=""):
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    read.notes = cli(f"from-table in.csv {options} -o out.npz").err
    return dict(np.load("out.npz"))


def refusal(cli, content, options=""):
    Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return cli.refuses(f"from-table in.csv {options} -o out.npz")


@pytest.fixture(params=[16, 1 << 20], ids=["a chunk a line", "one chunk"])
def chunks(request, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK_BYTES", request.param)
    monkeypatch.setattr(records, "_MIN_CHUNK_LINES", 1)


TEXTS = ["ann", "Smith, J", 'say "hi"', "two\nlines", "#tag", "%", "a;b", "Zoë 😀", "NA", "x|y", '5" disk', "a\tb"]


@settings(max_examples=120)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from(TEXTS), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.booleans()),
        min_size=2,
        max_size=12,
    ),
    delimiter=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    above=st.sampled_from(["", "Export of 2024\n\n", "# a comment\n", "Ratings\n"]),
    between=st.sampled_from(["", "\n", "{0}\n", "# a comment\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    pack=st.sampled_from([bytes, gzip.compress, bz2.compress]),
    chunk=st.sampled_from([5, 64, 1 << 20]),
)
def test_a_table_gives_the_same_arrays_however_saved(
    cli, monkeypatch, rows, delimiter, line_end, quoting, above, between, encoding, pack, chunk
):
    monkeypatch.setattr(records, "_CHUNK_BYTES", chunk)
    monkeypatch.setattr(records, "_MIN_CHUNK_LINES", 1)
    rows[0] = ("first", *rows[0][1:])
    text = io.StringIO(newline="")
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting)
    text.write(above)
    for number, row in enumerate([("who", "count", "share", "kept"), *rows]):
        text.write(between.format(delimiter) * (number == 2))
        writer.writerow(row)
    got = read(cli, pack(text.getvalue().replace("\n", line_end).encode(encoding)))
    assert list(got) == ["who", "count", "share", "kept"]
    for array, values in zip(got.values(), zip(*rows, strict=True), strict=True):
        assert_array_equal(array, np.array(values), strict=True)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "2.5"], np.array([1, 2, 2.5])),
        (["1", " 2 ", "+3"], np.array([1, 2, 3])),
        (["0", "-0.5", "1e3", "1E-3", "inf"], np.array([0, -0.5, 1e3, 1e-3, np.inf])),
        (["1", "", "NA", "null"], np.array([1, np.nan, np.nan, np.nan])),
        (["TRUE", "false"], np.array([True, False])),
        (["1", str(2**63)], np.array([1, 2**63], np.uint64)),
        *(
            (cells, np.array(cells))
            for cells in (
                ["7", "8", "007"],
                ["1.50", "2.0", "x"],
                ["1", "0x1F"],
                ["12345678", "12e45678"],
                ["12345678", "1234e001"],
                ["1", "1e999"],
                ["1", str(2**64)],
                ["-1", str(2**63)],
                ["0.5", str(2**53 + 1)],
                ["1", "true"],
                ["2024-01-31", "2024-02-30"],
            )
        ),
        (["2024-01-31", "", "2024-02-01"], np.array(["2024-01-31", "NaT", "2024-02-01"], "M8[D]")),
        (["2024-01-31", "2024-01-31 10:30"], np.array(["2024-01-31", "2024-01-31T10:30"], "M8[s]")),
        (["2024-01-31T10:30:00.25+01:00"], np.array(["2024-01-31T09:30:00.25"], "M8[us]")),
        (["1/2/2024", "13/2/2024 9:05"], np.array(["2024-02-01", "2024-02-13T09:05"], "M8[s]")),
        (["1/2/2024", "2/13/2024"], np.array(["2024-01-02", "2024-02-13"], "M8[D]")),
        (["01.02.2024"], np.array(["2024-02-01"], "M8[D]")),
        (["Jan-1-1995", "December 24, 2001"], np.array(["1995-01-01", "2001-12-24"], "M8[D]")),
        (["1/31/2024 1:05 PM", "2/1/2024 12:05 am"], np.array(["2024-01-31T13:05", "2024-02-01T00:05"], "M8[s]")),
        (["2024-01-31 12:05:09 PM"], np.array(["2024-01-31T12:05:09"], "M8[s]")),
        (["20240131"], np.array([20240131])),
        (["2024/1/5"], np.array(["2024-01-05"], "M8[D]")),
    ],
    ids=str,
)
@pytest.mark.parametrize("sample", [1, 100], ids=["met late", "in the sample"])
def test_a_type_fits_all_the_rows(cli, monkeypatch, chunks, sample, cells, expected):
    monkeypatch.setattr(records, "SAMPLE_RECORDS", sample + 1)
    got = read(cli, "n\tvalue\n" + "".join(f"{number}\t{cell}\n" for number, cell in enumerate(cells)))
    assert_array_equal(got["value"], expected, strict=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1::a b::5\n2::c, d::3\n", {"0": [1, 2], "1": ["a b", "c, d"], "2": [5, 3]}),
        ('1::"Cats" (1998)\n2::12" x\n', {"0": [1, 2], "1": ['"Cats" (1998)', '12" x']}),
        ('id\ttitle\n1\t"Giliap\n2\tb"c\n', {"id": [1, 2], "title": ['"Giliap', 'b"c']}),
        ("  u   v\n  1  20\n 10   2 \n", {"u": [1, 10], "v": [20, 2]}),
        ('"a" "b"\n"1" 5 "x y"\n"2" 6 "z"\n', {"a": [5, 6], "b": ["x y", "z"]}),
        ("a,b\nGAPDH,1,2\nCD4,3,4\n", {"index": ["GAPDH", "CD4"], "a": [1, 3], "b": [2, 4]}),
        (",a\n0,5\n1,6\n", {"a": [5, 6]}),
        (",a\n" + "".join(f"{n},5\n" for n in [*range(150), 200]), {"index": [*range(150), 200], "a": [5] * 151}),
        (",a\n40,5\n7,6\n", {"index": [40, 7], "a": [5, 6]}),
        ("a,b,\n1,2,\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("a,b\n1,2,\n3,4,\n", {"a": [1, 3], "b": [2, 4]}),
        ('a, b\n1, "x, y"\n2, z\n', {"a": [1, 2], "b": ["x, y", "z"]}),
        ("id,tags\n1,a;b\n2,c;d\n", {"id": [1, 2], "tags": ["a;b", "c;d"]}),
        ("tag,n\n#a,1\n# b,2\n# a comment\n", {"tag": ["#a", "# b"], "n": [1, 2]}),
        ("#a,1\n#b,2\nc,3\n", {"0": ["#a", "#b", "c"], "1": [1, 2, 3]}),
        ("# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n", {"FromNodeId": [1], "ToNodeId": [2]}),
        ("#CHROM\tPOS\nchr1\t5\nchr2\t7\n", {"CHROM": ["chr1", "chr2"], "POS": [5, 7]}),
        ("reviewer,asin\nU1,B2\nU3,B4\n", {"reviewer": ["U1", "U3"], "asin": ["B2", "B4"]}),
        ("U1,B2\nU3,B4\n", {"0": ["U1", "U3"], "1": ["B2", "B4"]}),
        ("ann,bob\nbob,cy\n", {"0": ["ann", "bob"], "1": ["bob", "cy"]}),
        ("title,genre\nHeat,Crime\n", {"title": ["Heat"], "genre": ["Crime"]}),
        ("gene,2019\nChad,5\nPeru,7\n", {"gene": ["Chad", "Peru"], "2019": [5, 7]}),
        ("Report,,\nMade,today,\n,,\na,b,c\n1,2,3\n", {"a": [1], "b": [2], "c": [3]}),
        ("a,a\n1,2\n", {"a": [1], "a_1": [2]}),
        ("a;b\n1;0,5\n2;1,250\n", {"a": [1, 2], "b": [0.5, 1.25]}),
        ("a;b\n1.250;0,5\n", {"a": [1250], "b": [0.5]}),
        ("a;b\n1.250,5;2.25\n-3;1.500\n", {"a": [1250.5, -3], "b": [2.25, 1.5]}),
        ("a,b\n" + "1,p;5\n" * 20, {"a": [1] * 20, "b": ["p;5"] * 20}),
        ("2,38.5,?\n1,39.2,4\n1,38,5\n", {"0": [2, 1, 1], "1": [38.5, 39.2, 38], "2": ["?", "4", "5"]}),
        ("0,1,2\n0.5,1.0,1.5\n", {"0": [0.5], "1": [1], "2": [1.5]}),
        ('a,b\n"1,234.5",x\n2.5,y\n', {"a": [1234.5, 2.5], "b": ["x", "y"]}),
        ("Places,\n,\nCity,Land\nRome,Italy\n", {"City": ["Rome"], "Land": ["Italy"]}),
        ("Report,\n,\n5,6\n7,8\n", {"0": [5, 7], "1": [6, 8]}),
        ("0,1,2\n3,4,5\n", {"0": [0, 3], "1": [1, 4], "2": [2, 5]}),
        ("land,1990,2000,2010\nA,0.5,1.0,1.5\n", {"land": ["A"], "1990": [0.5], "2000": [1], "2010": [1.5]}),
        ("t,10,20,30\n0.5,7,8,9\n", {"t": [0.5], "10": [7], "20": [8], "30": [9]}),
        ("land,1/22/20,1/23/20\nA,5,6\n", {"land": ["A"], "1/22/20": [5], "1/23/20": [6]}),
        ("district,2018\nAK-1,R+15\nAL-1,D+2\n", {"district": ["AK-1", "AL-1"], "2018": ["R+15", "D+2"]}),
        ("chrX,2018\nchr1,35\n", {"0": ["chrX", "chr1"], "1": [2018, 35]}),
        ("gene,100\nexon,100\nCDS,130\n", {"0": ["gene", "exon", "CDS"], "1": [100, 100, 130]}),
        ("gdp,inf\n1,2\n", {"gdp": [1], "inf": [2]}),
        ('!Series_title\t"a"\n"ID_REF"\t"G1"\n"p"\t5\n!series_matrix_table_end\n', {"ID_REF": ["p"], "G1": [5]}),
        ('a\tb\n"two\nlines"\t1\n', {"a": ["two\nlines"], "b": [1]}),
        ("a,b,c\n1,w # z,2\n3,y,4 # a note\n", {"a": [1, 3], "b": ["w # z", "y"], "c": [2, 4]}),
        ('name\nx\n""\ny\n', {"name": ["x", "<NA>", "y"]}),
        ("a,b\n", {"a": [], "b": []}),
        (",age,score\n0,31,absent\n1,40,5\n2,22,6\n", {"age": [31, 40, 22], "score": ["absent", "5", "6"]}),
        ('"","age","note"\n"1",31,"late"\n"2",22,NA\n', {"age": [31, 22], "note": ["late", "NA"]}),
        ("age\tnote\n1\t31\tlate\n2\t22\t5\n", {"age": [31, 22], "note": ["late", "5"]}),
        ("r,v\n1.5,5\n#DIV/0!,6\n#VALUE!,7\n3.5,8\n", {"r": ["1.5", "#DIV/0!", "#VALUE!", "3.5"], "v": [5, 6, 7, 8]}),
        ("rank,v\n1,5\n#2,6\n#a comment\n3,7\n", {"rank": ["1", "#2", "3"], "v": [5, 6, 7]}),
        ('1,5\n#2,6\n"#3",7\n4,8\n5,9\n', {"0": ["1", "#3", "4", "5"], "1": [5, 7, 8, 9]}),
        ("n,unit\n1,5 # of items\n2,7\n3,N/A yet\n", {"n": [1, 2, 3], "unit": ["5 # of items", "7", "N/A yet"]}),
        ("first name\nAnn Lee\nBob Ray\n", {"first name": ["Ann Lee", "Bob Ray"]}),
        ("address\n12 Main\n14 High\n", {"address": ["12 Main", "14 High"]}),
        ("ann bob\nbob cy\n", {"0": ["ann", "bob"], "1": ["bob", "cy"]}),
        ("a\np;q\nr;s\n", {"a": ["p;q", "r;s"]}),
        ("a,b\n" + "1,p;q\n" * 20, {"a": [1] * 20, "b": ["p;q"] * 20}),
        ("at\n2024-01-01 10:00:00\n", {"at": [datetime(2024, 1, 1, 10)]}),
        ("2024-01-01 10:00\n2024-01-01 11:00\n", {"0": [datetime(2024, 1, 1, 10), datetime(2024, 1, 1, 11)]}),
        ('a|b\n"x"|"y" z\n"p"|q\n', {"a": ["x", "p"], "b": ['"y" z', "q"]}),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_layouts(cli, chunks, content, expected):
    assert {key: array.tolist() for key, array in read(cli, content).items()} == expected


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b,c\n1,2,3\n", "--columns C,0", {"c": [3], "a": [1]}),
        ("a,b\n1,2\n", "--names u,v", {"u": [1], "v": [2]}),
        ("1,2\n", "--names u,v --types u=str", {"u": ["1"], "v": [2]}),
        ("1,2\n3,4\n", "--header yes", {"1": [3], "2": [4]}),
        ("a,b\nc,d\n", "--header no", {"0": ["a", "c"], "1": ["b", "d"]}),
        ("a<>b\n1<>x,y\n", "--delimiter '<>'", {"a": [1], "b": ["x,y"]}),
        ("a,b\n1,5 # of items\n2,7\n", "--types b=str", {"a": [1, 2], "b": ["5 # of items", "7"]}),
        ("a,b\n007,4.0\n", "--types a=int8,b=int", {"a": [7], "b": [4]}),
        ("a,b,c\n1,,\n,0.5,x\n", "--missing 0", {"a": [1, 0], "b": [0, 0.5], "c": ["0", "x"]}),
        (b"a,b\n1,Jos\xe9\n", "--encoding latin-1", {"a": [1], "b": ["José"]}),
        (b"a,b\n1,Jos\xe9\n", "--columns a", {"a": [1]}),
        ("a,b\n7,2,3\n5,4,6\n", "--row-names yes", {"index": [7, 5], "a": [2, 4], "b": [3, 6]}),
        ("a,b\n7,2,3\n5,4,6\n", "--row-names no", {"a": [7, 5], "b": [2, 4], "2": [3, 6]}),
        ("a;b\nx;1.500\n", "--decimal comma", {"a": ["x"], "b": [1500]}),
        ("a;b\nx;1.500\n", "--decimal point", {"a": ["x"], "b": [1.5]}),
        ('a,b\nx,"1,500.5"\n', "--decimal point", {"a": ["x"], "b": [1500.5]}),
        ("price\n12,5\n7,25\n", "--delimiter none --decimal comma", {"price": [12.5, 7.25]}),
        ('a\tb\n"x\t1\ny"\t2\n', "--quote none", {"a": ['"x', 'y"'], "b": [1, 2]}),
        ('a\tb\n"x\t1\ny"\t2\n', "--quote double", {"a": ["x\t1\ny"], "b": [2]}),
    ],
)
def test_options(cli, content, options, expected):
    got = read(cli, content, options)
    assert {key: (array.dtype.kind, array.tolist()) for key, array in got.items()} == {
        key: (np.array(values).dtype.kind, values) for key, values in expected.items()
    }


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ('a,b\n1,"x\ny"\n\n2,z\n3\n4,w\n', "", "line 6 ('3') has 1 cell"),
        ('a,b\n1,x\n2,"y\n3,z\n', "", "line 3"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "", "line 3"),
        ('a,b\n1,"x\ny"\n# note\n300,z\n', "--types a=uint8", "line 5 holds 300"),
        ("a,b\n1,2\nx,3\n", "--types a=float32", "line 3 holds 'x'"),
        ("a,b\n1,2\n,3\n", "--types a=uint8 --missing -1", "cannot hold -1"),
        ("a,b\n1,01/02/2024\n", "--types b=date", "%d/%m/%Y or as %m/%d/%Y"),
        (b"a,b\n1,x\n2,Jos\xe9\n", "", "line 3 is not UTF-8"),
        ("user,item\n1,2\n", "--columns usr", "Did you mean 'user'"),
        ("1,2,3\n", "--names a,b", "3 columns"),
        ("0,1\n0.5,0.25\n1.5,2.0\n", "", "--header"),
        ("0,1,2\n9,4,7\n3,8,1\n", "", "--header"),
        ("land,1990,2000\nA,5,6\n", "", "--header"),
        ("mass,speed\nkg,m/s\n1,2\n3,4\n5,6\n", "", "line 2"),
        ("Places,\nCity,Land\nRome,Italy\n", "", "--header"),
        ("#DIV/0!,5\n1.5,6\n2.5,7\n", "", "--header"),
        ("1984,orwell\nEmma,Austen\nUlysses,Joyce\n", "", "--header"),
        ("unknown,0\n95,1\n46,0\n", "", "--header"),
        ("audi,f\naudi,4\nford,4\nford,f\njeep,4\n", "", "--header"),
        ("chrX,rs12\nchr1,rs13\nchr2,rs14\n", "", "--header"),
        ("name,type\nid,int\nname,str\n", "", "--header"),
        ("trade,price\n1,0.5,0\n2,0.75,0\n", "", "--row-names"),
        ("name\tscore\nann\t5\tx\nbob\t6\ty\n", "", "--row-names"),
        ("price\n12,5\n7,25\n", "", "--decimal"),
        ("a;b\nx;1,500\ny;800\n", "", "--decimal"),
        ("a;b\n" + "x;5\n" * 150 + "y;1.500\n", "", "--decimal"),
        ('a\tb\nw\t0\n"x\t1\ny"\t2\n', "", "--quote none"),
        ('a\tb\n1\t"say \\"hi\\""\n', "", "--escape"),
        ("song,length\na,3:45\nb,4:10\n", "", "%M:%S"),
        ("0 1 {'weight': 2, 'colour': 'red'}\n", "", "colour"),
    ],
)
def test_refusals_name_the_cause(cli, chunks, content, options, words):
    assert words in refusal(cli, content, options)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b\n1,2\n1O,3\n4,5\n", "line 3 holds '1O' among numbers"),
        ("Title\na,b\n1,2\n", "above the table: line 1 ('Title')"),
        ("1,5\n#2,6\n", "skipped, from line 2"),
        ("a,b\n1,2 # two\n", "is a comment, from line 2"),
    ],
)
def test_what_is_assumed_is_noted(cli, chunks, content, words):
    read(cli, content)
    assert words in read.notes


@pytest.mark.parametrize("options", ["", "--types small=int8"])
def test_gaps_keep_the_type_of_their_column(cli, chunks, options):
    text = (
        f"big,small,flag,share,day,name,full\n{2**60 + 1},1,true,nan,2024-01-31,a,1\n,NA,,,,,2\n3,4,false,0.5,NA,b,3\n"
    )
    Path("in.csv").write_text(text)
    cli(f"from-table in.csv {options} -o out.parquet")
    types = {"small": pa.int8()} if options else {}
    nulls = arrow_csv.ConvertOptions(null_values=["", "NA"], strings_can_be_null=True, column_types=types)
    expected, got = arrow_csv.read_csv("in.csv", convert_options=nulls), pq.read_table("out.parquet")
    assert repr(got.to_pydict()) == repr(expected.to_pydict())
    assert got.schema.types[:5] == expected.schema.types[:5]


@pytest.mark.parametrize("values", [[None, 2**60 + 1, None, 3], [None, "a", "b", None], [None, True, False]], ids=str)
def test_a_lone_column_with_gaps_reads_back(cli, values):
    pq.write_table(pa.table({"id": values}), "in.parquet")
    cli("convert in.parquet -o out.csv")
    cli("from-table out.csv -o out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == values
    Path("bare.csv").write_text(Path("out.csv").read_text().removeprefix("id\n"))
    cli("from-table bare.csv --names id -o out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == values


@pytest.mark.parametrize("content", ["a\n1\n\n3\n", "a\n\n\n1\n\n", 'a\n"x\n\ny"\n\nz\n'])
def test_blank_lines_in_a_lone_column_are_gaps(cli, chunks, content):
    Path("in.csv").write_text(content)
    cli("from-table in.csv -o out.csv")
    expected = pd.read_csv("in.csv", skip_blank_lines=False)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


@pytest.mark.parametrize("style", [{"doublequote": False}, {"quoting": csv.QUOTE_NONE}], ids=str)
@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_escaped_text_reads_as_it_was_written(cli, chunks, style, delimiter):
    texts = [*(text for text in TEXTS if "\n" not in text), "C:\\", '"', 'a\\",b']
    with Path("escaped.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, escapechar="\\", **style).writerows([("n", 'a,"b'), *enumerate(texts)])
    assert read(cli, Path("escaped.csv").read_bytes(), "--escape backslash")['a,"b'].tolist() == texts


@pytest.mark.parametrize("delimiter", [" ", "::"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_quotes_protect_a_delimiter_that_arrow_lacks(cli, chunks, delimiter, quoting):
    texts = [*(text for text in TEXTS if "\t" not in text), "a  b"]
    written = io.StringIO()
    csv.writer(written, delimiter=" ", quoting=quoting).writerows([("n", "text"), *enumerate(texts)])
    got = read(cli, written.getvalue().replace(" ", delimiter), "--delimiter " + delimiter.replace(" ", "space"))
    assert got["text"].tolist() == [text.replace(" ", delimiter) for text in texts]


def test_an_escape_before_a_letter_is_text(cli):
    assert read(cli, "n,path\n1,C:\\new\n", "--escape backslash")["path"].tolist() == ["C:\\new"]


def test_a_wide_table_gets_one_note_of_a_kind(cli):
    rows = [[f"c{number}" for number in range(40)], *([cell] * 40 for cell in ("1", "", "2", "?"))]
    read(cli, "\n".join(map(",".join, rows)))
    assert read.notes.count("\n") == 1


def test_digits_are_a_date_on_request(cli):
    assert read(cli, "a\n20240131\n", "--types a=date")["a"].tolist() == [date(2024, 1, 31)]


def test_a_clean_table_needs_no_note(cli, chunks):
    read(cli, "# made today\n,user,item,rating\n0,1,007,4.5\n\n1,2,008,\n\n\n")
    assert read.notes == ""


def test_columns_follow_a_selection_under_any_budget(cli):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 5000, 60_000)
    Path("in.csv").write_text("id,name\n" + "".join(f"{each},n{each}\n" for each in ids))
    Path("p.yaml").write_text(
        "steps:\n- from-table: in.csv\n- shuffle: {seed: 1}\n- take: {where: id < 4000}\n"
        "- remap-ids: {key: name, as: code}\noutput: out.npz"
    )
    outputs = set()
    for settings_ in ("--memory 1M", "--threads 1", ""):
        cli(f"run p.yaml --force {settings_}")
        outputs.add(Path("out.npz").read_bytes())
    got, kept = np.load("out.npz"), ids[np.random.RandomState(1).permutation(len(ids))]
    assert_array_equal(got["id"], kept[kept < 4000])
    assert_array_equal(got["name"], [f"n{each}" for each in got["id"]])
    assert_array_equal(got["name_ids"][got["code"]], got["name"])
    assert len(outputs) == 1


def test_a_run_parses_a_file_once(cli, monkeypatch):
    parsed, parse = [], records.RecordParser.try_parse_plain  # every chunk is offered to it first
    monkeypatch.setattr(records.RecordParser, "try_parse_plain", lambda *given: parsed.append(1) or parse(*given))
    Path("in.csv").write_text("u,i,r\n0,1,5\n1,0,3\n")
    Path("p.yaml").write_text("steps:\n- from-table: in.csv\n- remap-ids: {key: [u, i]}\noutput: [a.npz, b.npz]")
    cli("run p.yaml")
    cli("from-parts --layout coo --indices in.csv:u --indices in.csv:i --data in.csv:r -o out.npz")
    assert len(parsed) == 2


def test_python_gets_a_dict_of_columns(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n1,2\n")
    got = tensorprep.from_table(tmp_path / "in.csv", types={"a": str, "b": np.float32})
    assert (got["a"].tolist(), got["b"].dtype) == (["1"], np.float32)


@pytest.mark.skipif(native.kernels is None, reason="built without a compiler")
def test_a_table_without_dates_does_not_import_arrows_kernels(cli):
    Path("in.csv").write_text("a,b,c\n1,x-1,0.5\n2,y-2,1.5\n")
    script = (
        "import sys; from tensorprep.cli.process import run_command as run\n"
        "assert run('from-table in.csv -o b.npz'.split()) == 0 and 'pyarrow.compute' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_arrow_is_imported_only_for_tables_and_pandas_never(cli):
    Path("in.csv").write_text("a,b,c\n1,x,2024-01-01\n,,\n007,,2024/1/1\n")
    np.save("in.npy", ["a", "b"])
    script = (
        "import sys; from tensorprep.cli.process import run_command as run\n"
        "assert run('remap-ids in.npy -o a.npz'.split()) == 0 and 'pyarrow' not in sys.modules\n"
        "assert run('from-table in.csv -o b.npz'.split()) == 0 and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


WORDS = [*'012 ,,;\t\n\n\n\r""#%|.-xe:', "id", "true", "9" * 20, "\0", "\x1f", "\xe9", "NA", "2024-01-31", " {}", "::"]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(WORDS), max_size=30).map("".join),
    st.sampled_from(
        [
            "",
            "--header=yes",
            "--missing=0",
            "--types=0=int8",
            "--types=0=date",
            "--delimiter=space",
            "--date-format=%H:%M",
        ]
    ),
)
def test_any_text_gives_columns_of_one_length_or_a_clean_error(tmp_path, text, option):
    path, output = tmp_path / "in.csv", tmp_path / "out.npz"
    path.write_bytes(text.encode())
    code = run_command(["from-table", str(path), *option.split(), "-o", str(output)])
    assert code in (0, 2)
    assert code or len({array.shape for array in np.load(output).values()}) <= 1


PLAIN_CELLS = ["0", "7", "-12", "123456789012", "", "0.5", "-3.25", "0.30000000000000004", "1e-07"]
PLAIN_TEXT = ["ann", "", "Zoë", "x", "it's", "New York", "a cell of more than sixteen bytes", "NA", "?"]
OTHER_CELLS = ["007", "-0", "+1", "1e3", ".5", "1.", "-", "1 ", " x", '"4"', "#5", "%", "x", "é", "1,2", "\n", "9" * 19]
OTHER_CELLS += ["12e345", "01.25000000000000001", "1.5e999", "1-2", "1.5x", "'=A1", "\udcff", "5 # five", "?", "7.0"]


@pytest.mark.skipif(native.kernels is None, reason="built without a compiler")
@pytest.mark.parametrize("delimiter", [",", "\t", "::", ";"])
def test_plain_rows_read_as_they_do_through_arrow(cli, capsys, monkeypatch, delimiter):
    rng, try_parse, taken = np.random.default_rng(0), records.RecordParser.try_parse_plain, []

    def spy(*arguments):
        taken.append(try_parse(*arguments))
        return taken[-1]

    def outcome(parse, options):
        monkeypatch.setattr(records.RecordParser, "try_parse_plain", parse)
        Path("out.npz").write_bytes(b"")
        code = run_command(["from-table", "in.csv", "--delimiter", delimiter, *options, "-o", "out.npz"])
        return code, capsys.readouterr().err, Path("out.npz").read_bytes()

    for number, odd in enumerate([*OTHER_CELLS * 2, *PLAIN_CELLS]):
        rows = rng.choice(np.array(PLAIN_CELLS[: rng.choice([4, 5, 9])], object), (105, 3))
        if number >= len(OTHER_CELLS):
            rows[:, number % 3] = rng.choice(PLAIN_TEXT, 105)
        rows[-rng.integers(1, 3), number % 3] = odd
        Path("in.csv").write_text("\n".join(map(delimiter.join, [["a", "b", "c"], *rows])), "utf-8", "surrogateescape")
        options = rng.choice(
            ["", "--columns c,a", "--columns b --types b=int32", "--na ? --na 7", "--missing 1"]
        ).split()
        assert outcome(spy, options) == outcome(lambda *_: None, options)
    assert any(taken)
    assert not all(taken)


@pytest.mark.skipif(native.kernels is None, reason="built without a compiler")
@pytest.mark.parametrize(("rows", "width"), [(1, 3), (3000, 3), (20, 1500)])
def test_numbers_and_text_with_gaps_are_read_in_one_pass(cli, monkeypatch, rows, width):
    monkeypatch.setattr(records, "split_records", None)
    rng = np.random.default_rng(0)
    integers, floats = rng.integers(-40_000, 40_000, rows), rng.normal(size=rows)
    words = ["é" + "x" * (row // 100 + rng.integers(20)) for row in range(rows)]
    frame = pd.DataFrame({f"c{i}": rng.permutation([integers, floats, words][i % 3]) for i in range(width)})
    frame = frame.convert_dtypes().mask((rng.random(frame.shape) < 0.1) & (rows > 1))
    frame.to_csv("in.csv", index=False)
    cli("from-table in.csv --columns c?,*0 -o out.parquet")
    found = pq.read_table("out.parquet")
    assert found.to_pydict() == pa.Table.from_pandas(frame[found.column_names]).to_pydict()


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_row_of_only_gaps_is_a_row(cli, chunks, delimiter):
    content = "a,b\n,\n1,x\n,\n2,y\n,\n".replace(",", delimiter)
    ending = "csv" if delimiter == "," else "tsv"
    Path(f"in.{ending}").write_text(content)
    cli(f"convert in.{ending} -o out.{ending}")
    assert Path(f"out.{ending}").read_text() == content
