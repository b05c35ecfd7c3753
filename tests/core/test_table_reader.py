import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labrc import Refused
from labrc.files.tables import TableFormat, cells, form, read_table

NAMES = [("time", "ms"), ("gate voltage", "V"), ("I_DS", "µA"), ("R", "kohm")]
TITLES = ["Sample B12, cooled", "# operator: Ada", "% 2024-03-29 14:05", "Measurement of 29 March 2024", ""]
FOOTERS = ["End of measurement", "# 3 sweeps", "V_DS ={sep}-0.6", ""]


def read(text, /, **flags):
    return read_table(text if isinstance(text, bytes) else text.encode(), "t.csv", form=TableFormat(**flags))


def values(text, /, **flags):
    return {name: column.tolist() for name, column in read(text, **flags).columns.items()}


@st.composite
def saved_tables(draw):
    """A table, and one of the ways in which it might have been saved."""
    width = draw(st.integers(2, 4))
    cell = st.floats(allow_nan=False, allow_infinity=False)
    rows = draw(st.lists(st.tuples(cell, *[cell | st.just(np.nan)] * (width - 1)), min_size=1, max_size=12))
    rows.insert(0, (0.5, 1.25, -3e-9, 7.0)[:width])  # shows which mark is the decimal one
    separator = draw(st.sampled_from([",", ", ", ";", "\t", " ", "   "]))
    spaced, comma = separator.isspace() and separator != "\t", draw(st.booleans())
    quote = '"' if (comma and "," in separator) or draw(st.booleans()) else ""
    gap = "nan" if spaced else draw(st.sampled_from(["", "NaN", "#N/A"]))
    spell = draw(st.sampled_from([repr, "{:.17E}".format]))

    def line(cells):
        return separator.join(f"{quote}{cell}{quote}" for cell in cells) + ending

    ending = "" if spaced else draw(st.sampled_from(["", separator]))
    names = [(name.replace(" ", "_") if spaced else name, unit) for name, unit in NAMES[:width]]
    style = draw(st.sampled_from(["{} ({})", "{}[{}]", "unit row"]))
    header = (
        [line(part) for part in zip(*names, strict=True)]
        if style == "unit row"
        else [line(style.format(*n) for n in names)]
    )
    body = [line(gap if x != x else spell(x).replace(".", "," if comma else ".") for x in row) for row in rows]
    for extra in draw(
        st.lists(st.sampled_from(["", "  ", "# range changed", line([""] * width * (not spaced))]), max_size=3)
    ):
        body.insert(draw(st.integers(0, len(body))), extra)
    titles = draw(st.lists(st.sampled_from(TITLES), max_size=3))
    footer = [text.format(sep=separator) for text in draw(st.lists(st.sampled_from(FOOTERS), max_size=2))]
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = end.join(titles + header + body + footer) + draw(st.sampled_from(["", end]))
    return text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig"]))), dict(names), np.array(rows), titles + footer


@settings(max_examples=200)
@given(saved_tables())
def test_every_form_reads_back_exactly(case):
    data, units, rows, notes = case
    sheet = read(data)
    assert sheet.units == units
    np.testing.assert_array_equal(np.column_stack(list(sheet.columns.values())), rows)
    assert {note for note in notes if note} <= set(sheet.notes)


@settings(max_examples=200)
@given(st.text('0123456789.,;\t "\n\n#eEx-', max_size=60))
def test_any_text_is_read_or_refused(text):
    try:
        sheet = read(text)
    except Refused:
        return
    assert {len(column) for column in sheet.columns.values()} == {len(sheet.lines)} != {0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5 2\n3 4\n", {"column 1": [1.5, 3], "column 2": [2, 4]}),
        ("My sweep\n1.5,2\n3,4\n", {"column 1": [1.5, 3], "column 2": [2, 4]}),
        ("Gate voltage (V)\n0,5\n1\n2,25\n", {"Gate voltage": [0.5, 1, 2.25]}),
        ("a,b\n0,1\n1,0\n", {"a": [0, 1], "b": [1, 0]}),
        ("sep=;\na;b\n1.234,5;−2\n", {"a": [1234.5], "b": [-2]}),
        ('a,b\n"1,234.5",1D-3\n', {"a": [1234.5], "b": [0.001]}),
        ("a;b\n1,234;2,500\n", {"a": [1.234], "b": [2.5]}),
        ("# V, I\n1.0 2.0\n", {"V": [1], "I": [2]}),
        ("Gate,Drain\nv,i\n1.5,2\n", {"v": [1.5], "i": [2]}),
        ("Vd,0,1\n0.5,2,3\n0.6,4,5\n", {"Vd": [0.5, 0.6], "0": [2, 4], "1": [3, 5]}),
        ("V,I (up),I (down),V\n1,2,3,4\n", {"V": [1], "I (up)": [2], "I (down)": [3], "V 2": [4]}),
        ("Points,2\nname,x\ndev 12,1\ndev 13,2\n", {"name": ["dev 12", "dev 13"], "x": [1, 2]}),
        ("word,label\n0101,1\n1100,0\n", {"word": ["0101", "1100"], "label": [1, 0]}),
        ("a,b\nred,x\nblue,y\n", {"a": ["red", "blue"], "b": ["x", "y"]}),
        ('x,note\n1,"a, ""b""\nc"\n2,=1+1\n', {"x": [1, 2], "note": ['a, "b"\nc', "=1+1"]}),
        ("x,note\n1.5\n2.5\n3.5,warm\n", {"x": [1.5, 2.5, 3.5], "note": ["", "", "warm"]}),
        ("ns,v\n1711717500123456789,1\n", {"ns": [1711717500123456789], "v": [1]}),
        ("t v\n---- ----\n1 2\n3 4\n2 rows were written\n", {"t": [1, 3], "v": [2, 4]}),
        ("```csv\nt,v\n1,2\n```\n", {"t": [1], "v": [2]}),
    ],
)
def test_layouts(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    ("text", "words", "flags", "expected"),
    [
        ("a\tb\n1\t1,234\n", "line 2, column 'b'.*thousands.*--decimal", {"decimal": ","}, {"a": [1], "b": [1.234]}),
        ("a\tb\n1\t1,234\n", "--decimal point", {"decimal": "."}, {"a": [1], "b": [1234]}),
        ("1,5\n2,5\n", "line 1.*decimal comma.*--separator", {"decimal": ","}, {"column 1": [1.5, 2.5]}),
        ("1,5\n", "two cells", {"separator": ","}, {"column 1": [1], "column 2": [5]}),
        (
            "a,b\n1,2\n3,OVER\n5,6\n",
            "line 3, column 'b'.*--text",
            {"text": ("b",)},
            {"a": [1, 3, 5], "b": ["2", "OVER", "6"]},
        ),
        ("a,b\n1,2\n\nc,d\n3,4\n", "line 4.*second table.*--last-line 3", {"last_line": 3}, {"a": [1], "b": [2]}),
        ("a,b\n1,2\n\nc,d\n3,4\n", "--header-line 4", {"header_line": 4}, {"c": [3], "d": [4]}),
        (
            "a,b\n0,5,1\n",
            "line 1.*2 names.*3 cells",
            {"header_line": 0},
            {"column 1": [0], "column 2": [5], "column 3": [1]},
        ),
    ],
)
def test_a_doubt_names_the_line_and_the_flag_that_settles_it(text, words, flags, expected):
    with pytest.raises(Refused, match=words):
        read(text)
    assert values(text, **flags) == expected


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: it has 3 cells"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "line 3.*Write nan"),
        ("a,b\n1,2\n3,4\n1.2.3,4\n", "line 4.*'1.2.3' is not a number"),
        ("a,b\n1,2\noops,4\n5,6\n", "line 3.*'oops'"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2.*quote"),
        ('a,b\n1,"x\ny"\nq1,z\n3,z\n', "line 4"),
        (b"PK\3\4", "workbook"),
        (b"\x80\4\x95", "pickle"),
        (",".join(["1.5"] * 2001), "2,001 columns"),
    ],
)
def test_refusals(data, words):
    with pytest.raises(Refused, match=words):
        read(data)


def test_too_many_rows_are_refused(monkeypatch):
    monkeypatch.setattr(form, "MAX_ROWS", 5)
    with pytest.raises(Refused, match="at most 5"):
        read("a,b\n" + "1,2\n" * 6)


def test_whatever_is_not_a_row_is_reported():
    sheet = read("a,b,c\n1,2,3\nSweep 2\na,b,c\n4,5,6\n7,8\nWidth =,4\n")
    assert sheet.lines.tolist() == [2, 5, 6]
    assert sheet.breaks == [1]
    assert "Lines 3, 4, 7 are not data" in sheet.remarks[0]
    assert "Line 6 is shorter" in sheet.remarks[1]


def test_words_and_numbers_for_no_value():
    sheet = read("a,b\n1,2\n3,OVER\n5,-999\n", missing=("OVER", "-999"))
    np.testing.assert_array_equal(sheet.columns["b"], [2, np.nan, np.nan])


def test_a_windows_code_page_costs_no_number():
    data = "t,I (µA)\n1,2\n".encode("cp1252")
    assert "--encoding cp1252" in read(data).remarks[0]
    with pytest.raises(Refused, match="not UTF-8"):
        read(data).numbers("I", "A")
    assert read(data, encoding="cp1252").numbers("I", "A") == 2e-6


def test_oddities_far_below_the_first_lines():
    rows = [f"{row},{row}.5," for row in range(120_000)]
    rows[100_000] += "late note"
    rows.insert(110_000, "# pause")
    sheet = read("n,x,note\n" + "\n".join(rows))
    np.testing.assert_array_equal(sheet.columns["x"], np.arange(120_000) + 0.5)
    assert sheet.columns["note"][100_000] == "late note"
    assert sheet.lines[-1] == 120_002


@pytest.mark.parametrize(
    ("heading", "unit", "value"),
    [
        ("I / mA", "A", 2e-3),
        ("I_nA", "A", 2e-9),
        ("TIME (MS)", "s", 2e-3),
        ("t [min]", "s", 120),
        ("U（mV）", "V", 2e-3),
        ("V_s", "V", 2),
        ("x (Volts)", "V", 2),
    ],
)
def test_units_become_si(heading, unit, value):
    assert read(f"n;{heading}\n1;2\n").numbers(1, unit) == value


def test_cells_may_carry_their_units():
    sheet = read("n,t (min)\n1,20 ms\n2,1.5s\n3,2\n")
    assert sheet.numbers("T", "s").tolist() == [0.02, 1.5, 120]
    assert "'t' is kept as text" in sheet.remarks[0]


def test_a_procedure_is_not_told_of_flags_that_it_lacks():
    with pytest.raises(Refused) as refusal:
        read_table(b"a,b\n1,2\n3,x\n4,5\n", "t.csv", parameter="table")
    assert refusal.value.parameter == "table"
    assert "--" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_unicode_text_from_excel(encoding):
    sheet = read("t (s)\tI (µA)\r\n1\t2,5\r\n2\t3,5\r\n".encode(encoding))
    assert (sheet.units, sheet.columns["I"].tolist()) == ({"t": "s", "I": "µA"}, [2.5, 3.5])


def test_a_space_after_each_comma_with_mostly_whole_numbers():
    assert values("t, v\n0, 0\n1, 3\n2.5, 0\n5, 3\n") == {"t": [0, 1, 2.5, 5], "v": [0, 3, 0, 3]}


@pytest.mark.parametrize("comments", ["\tgate\tdrain", "clock\tgate\tdrain"])
def test_a_row_of_comments_below_the_units_is_not_the_header(comments):
    sheet = read(f"Time\tVg\tId\ns\tV\tnA\n{comments}\n0\t1\t2\n1\t2\t3\n")
    assert (sheet.units, sheet.rows) == ({"Time": "s", "Vg": "V", "Id": "nA"}, 2)
    assert comments in sheet.notes


@pytest.mark.parametrize("heading", ["I (µA)", "I_µA", "I / µA"])
def test_a_micro_sign_from_a_code_page_is_not_lost(heading):
    data = f"V,{heading}\n1,2\n2,3\n".encode("cp1252")
    with pytest.raises(Refused, match="--encoding cp1252"):
        read(data).numbers(1, "A")
    assert read(data, encoding="cp1252").numbers(1, "A").tolist() == [2e-6, 3e-6]


def test_a_column_of_units_that_change_is_not_taken_for_one_unit():
    with pytest.raises(Refused, match="mA or uA"):
        read("V,I,Unit\n1,900,uA\n2,1.5,mA\n").numbers("I", "A")


def test_a_lone_carriage_return_ends_a_line_wherever_it_is():
    rows = "1,2\r\n" * 20_000
    assert read(f"a,b\r\n{rows}3,4\r{rows}5,6\r").rows == 40_002


def test_the_easyexpert_export_with_an_ordinary_table():
    settings = "Setup title,CV\nCount,10\nChannel.IName,,Id\nChannel.VName,VBias,Vd\nMeasurement.Bias.Source,0,0\n"
    settings += "Function.User.Name,J\nFunction.User.Unit,mA/mm\n" + "AutoAnalysis.Line1.Type,1\n" * 150
    sheet = read(settings + "Vd,Id,J\n0,1E-09,\n0.4,2E-09,\n0.8,3E-09,\n")
    assert (sheet.kind, sheet.units, sheet.rows) == ("Keysight EasyEXPERT", {"Vd": "V", "Id": "A", "J": "mA/mm"}, 3)


@pytest.mark.parametrize("marks", [",.", ";,", "\t,", " ."])
@pytest.mark.parametrize("first", ["{}", "{:06}", "9007199254{:06}1", "{}.5"])
def test_blocks_that_go_straight_to_numbers_read_as_the_others_do(monkeypatch, marks, first):
    monkeypatch.setattr(cells, "_BLOCK_BYTES", 4000)
    numbers = np.random.default_rng(0).normal(size=4000).tolist()
    lines = [f"{first.format(row)},{number!r},{row % 7}" for row, number in enumerate(numbers)]
    lines[2500:2500] = ["", "# pause"]
    lines[2800:2800] = [",,"]
    lines[3100], lines[3400] = (lines[row].rpartition(",")[0] + end for row, end in ((3100, ",n/a"), (3400, ",nan")))
    text = "\n".join(["a,b,c", *lines, "End of run"]).translate(str.maketrans(",.", marks))
    quick, slow = read(text), read(text, missing=("none",))  # a word for gaps makes every cell pass as text
    assert (quick.rows, quick.notes, quick.columns["b"].tolist()) == (4000, slow.notes, numbers)
    np.testing.assert_equal((quick.columns, quick.lines), (slow.columns, slow.lines))
    assert quick.columns["a"].dtype == slow.columns["a"].dtype
    with pytest.raises(Refused, match="line 3702"):
        read(text.replace(repr(numbers[3697]).replace(".", marks[1]), "4x"))


def test_a_setting_that_lists_units_does_not_displace_the_header():
    assert read("Source,A,B\nVertical Units,V,V\nTIME,CH1,CH2\n0,1,2\n1,2,3\n").names == ["TIME", "CH1", "CH2"]
