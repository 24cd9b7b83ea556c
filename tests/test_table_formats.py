"""Each format is read back, to see that names stay text and numbers stay numbers."""

import csv
import io
import re
import shutil
import subprocess

import docx
import lxml.html
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from table_cases import HOSTILE, Weak, made

import causalshrink as cs
from causalshrink.report.markup import escape

SHOWN = [*HOSTILE[:-1], "two lines"]


@pytest.fixture(scope="module")
def hostile():
    fit = made({name: (-1.5 - i, 0.5) for i, name in enumerate(HOSTILE)}, outcome=HOSTILE[0])
    weak = made({HOSTILE[0]: (1, 1), HOSTILE[1]: (1e-6, 1e-7), HOSTILE[2]: (1e6, 1e5)}, kind=Weak)
    columns = {HOSTILE[3]: {HOSTILE[4]: fit, HOSTILE[0]: weak}}
    text = {"caption": HOSTILE[0], "notes": HOSTILE, "rows": {HOSTILE[1] + "!": HOSTILE[4:6]}}
    return cs.table(panels={HOSTILE[1] + "?": columns}, stars=True, label="tab:a_b", **text)


def first_column(page):
    return [row[0].text_content().strip() for row in lxml.html.fromstring(page).iter("tr")]


def test_html_shows_names_as_text(hostile):
    assert set(SHOWN) <= set(first_column(hostile._repr_html_()))
    assert not lxml.html.fromstring(hostile.to_html()).findall(".//b")


def test_markdown_shows_names_as_text(hostile):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(hostile.to_markdown())
    assert set(SHOWN) <= set(first_column(page))
    assert "-1.500***" in page
    assert not lxml.html.fromstring(page).findall(".//b")


def test_word_shows_names_as_text(hostile, tmp_path):
    (table,) = docx.Document(hostile.save(tmp_path / "t.docx")).tables
    rows = {row.cells[0].text.strip(): [cell.text for cell in row.cells[1:]] for row in table.rows}
    assert set(SHOWN) <= set(rows)
    assert rows[HOSTILE[1]] == ["−2.500***", "1.00×10⁻⁶***"]
    assert rows[HOSTILE[2]] == ["−3.500***", "1,000,000***"]


def test_csv_has_no_formulas_and_keeps_numbers(hostile):
    rows = list(csv.reader(io.StringIO(hostile.to_csv())))
    for field in (field for row in rows for field in row):
        assert not field.startswith(tuple("=+-@")) or float(field) < 0
    assert [HOSTILE[1] + "?", "'=SUM(A1)", "estimate", "-5.5", ""] in rows


def test_numeric_frame_has_full_precision():
    fit = made({"d": (1 / 3, 1 / 7)})
    frame = cs.table({"a": fit}, show=["se", "ci"]).to_frame(formatted=False)
    assert frame.iloc[:, 0].tolist() == [1 / 3, fit.bse["d"], *fit.conf_int().loc["d"], 600]
    assert list(frame.loc["d"].index) == ["estimate", "std_error", "lower", "upper"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a_b%&$#{}", r"a\_b\%\&\$\#\{\}"),
        (r"\input^~", r"\textbackslash{}input\textasciicircum{}\textasciitilde{}"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        ("[1] *", "{[}1] *"),
        (" * [1]", "{*} [1]"),
        ("a--b", "a-{}-b"),
        ("βx²", r"$\beta$x$^{2}$"),
        ("éŁ", r"\'{e}{\L}"),
        ("e\u0301", r"\'{e}"),
        ("a\n\nb", "a b"),
        ("д", r"{\ifdefined\Umathcode{}д\else[U+0434]\fi}"),
    ],
)
def test_latex_escapes(name, code):
    assert f"\n{code} & 1.000 " in cs.table(made({name: (1, 1)})).to_latex()


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_no_text_leaves_latex_specials_live(text):
    code = re.sub(r"\\[#$%&_{}^~]", "", escape(text, "latex"))
    code = re.sub(r"\$(\\[a-zA-Z|]+|[-']|[_^]\{[-+\d]+\})\$", "", code)
    assert not re.search(r"[#$%&_^\n]|\\\\", code)
    assert code.count("{") == code.count("}")


def test_raw_labels_are_an_explicit_choice():
    fit = made({"d": (1, 1)}, sample={"absorbed": {"g": 3}})
    table = cs.table(fit, labels={"d": cs.Raw("a<b", latex="$a<b$"), "g": cs.Raw("<i>g</i>")})
    assert "\n$a<b$ & " in table.to_latex()
    assert "a&lt;b" in table.to_html()
    assert "<i>g</i> fixed effects" in table.to_html()


def test_decimal_points_line_up():
    table = cs.table(
        made({"a": (-12.5, 10.0), "b": (0.5, 0.001), "c": (1.0, 0.25)}), stars=True, statistics=[]
    )
    body = str(table).split("-\n")[-1].split("\n=")[0].splitlines()
    assert len(body) == 6
    assert len({line.index(".") for line in body}) == 1
    # In a centred LaTeX column, the point is fixed if the left half outweighs the right equally in all rows.
    widths = {"(": 39, ")": 39, "-": 78, "*": 41} | dict.fromkeys("0123456789", 50)
    cells = re.findall(r"& (.*\d\.\d.*) \\\\", table.to_latex())
    halves = [[sum(widths.get(c, 0) for c in half) for half in cell.split(".")] for cell in cells]
    assert len(halves) == 6
    assert len({left - right for left, right in halves}) == 1


def test_latex_floats_when_it_has_a_caption():
    fit = made({"d": (1, 1)})
    titled = cs.table(fit, caption="50% off", label="tab:a")
    assert "\\caption{50\\% off}\n\\label{tab:a}" in titled.to_latex()
    assert titled.to_latex(floating=False) == cs.table(fit).to_latex()
    assert r"\begin{table}" not in cs.table(fit).to_latex()
    assert r"\begin{table}" in cs.table(fit).to_latex(floating=True)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_with_booktabs_alone(hostile, tmp_path):
    alphabet = [chr(code) for code in (*range(32, 0x250), *range(0x370, 0x400), *range(0x2010, 0x2300))]
    every = cs.table(made({"d": (1, 1)}), notes=" ".join(alphabet), show=["se", "ci", "p"])
    body = hostile.to_latex() + every.to_latex()
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "t.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1000:]


def test_save_picks_the_format_from_the_suffix(hostile, tmp_path):
    texts = {"tex": hostile.to_latex(), "html": hostile.to_html(), "md": hostile.to_markdown()}
    for suffix, text in (texts | {"TXT": str(hostile), "csv": hostile.to_csv()}).items():
        assert text in hostile.save(f"{tmp_path}/new/t.{suffix}").read_text(encoding="utf-8")
    with pytest.raises(cs.InputError, match=r"\.docx"):
        hostile.save(tmp_path / "t.pdf")
