"""Excel workbooks, as openpyxl, XlsxWriter and LibreOffice write them."""

import csv
import datetime
import json
import random
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from harness import BUILD, command_output, pawl, pawl_json, refusal, run_command
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

MOMENT = datetime.datetime(2024, 2, 29, 13, 5, 9)
ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
# A value, its format, and what a spreadsheet shows. LibreOffice confirms each, where it is installed.
SHOWN = [
    (0.1 + 0.2, "General", "0.3"),
    (123456789012, "General", "123456789012"),
    (-0.000012, "General", "-0.000012"),
    (2.675, "0.00", "2.68"),
    (0.5, "0", "1"),
    (0.004, "0.00", "0.00"),
    (999.999, "#,##0.00", "1,000.00"),
    (-1234567, "#,##0", "-1,234,567"),
    (0.25, "#.##", ".25"),
    (1.5, "0.0##", "1.5"),
    (0.1234, "0.0%", "12.3%"),
    (501, "00000", "00501"),
    (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
    (1234567, "[<=9999999]###-####;(###) ###-####", "123-4567"),
    (1234567, '0.0,,"M"', "1.2M"),
    (-5, '"$"#,##0.00', "-$5.00"),
    (-1200, "#,##0;[Red](#,##0)", "(1,200)"),
    (0, '0;-0;"none"', "none"),
    (-3.5, ACCOUNTING, "$(3.50)"),
    (1200.5, "#,##0.00\\ [$€-407]", "1,200.50 €"),
    (12, 'General" kg"', "12 kg"),
    (12345, "0.00E+00", "1.23E+04"),
    (0.00009999, "0.0E+00", "1.0E-04"),
    (12345, "##0.0E+0", "12.3E+3"),
    (2.75, "# ?/?", "2 3/4"),
    (0.3, "# ?/8", "2/8"),
    (7, "@", "7"),
    (MOMENT, "yyyy-mm-dd hh:mm:ss", "2024-02-29 13:05:09"),
    (MOMENT, "dd/mm/yy", "29/02/24"),
    (MOMENT, "d-mmm-yy", "29-Feb-24"),
    (MOMENT, "[$-409]dddd, mmmm d, yyyy;@", "Thursday, February 29, 2024"),
    (MOMENT, "h:mm AM/PM", "1:05 PM"),
    (MOMENT + datetime.timedelta(seconds=0.25), "mm:ss.00", "05:09.25"),
    (datetime.timedelta(hours=30, minutes=7), "[h]:mm:ss", "30:07:00"),
    (True, "General", "TRUE"),
    ("#DIV/0!", "General", "#DIV/0!"),
]


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def rows_of(path, *options):
    lines = command_output([BUILD / "print_records", path, "--rows", *options]).splitlines()
    return [list(json.loads(line).values()) for line in lines]


def save_formatted(path, cases, epoch=CALENDAR_WINDOWS_1900, iso_dates=False):
    book = save(path, Data=[["n", "value"], *([n, case[0]] for n, case in enumerate(cases))])
    book.epoch, book.iso_dates = epoch, iso_dates
    for cell, case in zip(book.active["B"][1:], cases, strict=True):
        cell.number_format = case[1]
    book.save(path)


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    parts[member] = change(parts[member])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


def with_sheet(xml):
    save("book.xlsx", Data=[["a"]])
    rewrite("book.xlsx", "xl/worksheets/sheet1.xml", lambda _: xml)
    return "book.xlsx"


@pytest.mark.parametrize("options", [{}, {"epoch": CALENDAR_MAC_1904}, {"iso_dates": True}])
def test_numbers_and_dates_are_read_as_shown(options):
    cases = [*SHOWN, (MOMENT.date(), "mm-dd-yy", "2024-02-29")]  # which follows the reader's country
    save_formatted("book.xlsx", cases, **options)
    assert [row[1] for row in rows_of("book.xlsx")] == [case[2] for case in cases]


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_libreoffice_shows_the_same():
    rng = random.Random(0)
    formats = sorted({case[1] for case in SHOWN if type(case[0]) in (int, float)} - {"General", "@"})
    numbers = [round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 9), rng.randint(0, 4)) for _ in range(1000)]
    dates = [MOMENT + datetime.timedelta(seconds=rng.randint(-(10**9), 10**9)) for _ in range(200)]
    cases = [*SHOWN, *((number, rng.choice(formats)) for number in numbers)]
    cases += [(date, rng.choice([case[1] for case in SHOWN if case[0] == MOMENT])) for date in dates]
    save_formatted("book.xlsx", [*cases, ("=B2*10", "0.00")])
    office = ["soffice", f"-env:UserInstallation=file://{Path('profile').resolve()}", "--headless", "--convert-to"]
    command_output([*office, "xlsx", "--outdir", "saved", "book.xlsx"])
    command_output([*office, "csv:Text - txt - csv (StarCalc):44,34,76", "book.xlsx"])
    with open("book.csv", newline="") as file:
        expected = [row[1].replace(" ", "") for row in csv.reader(file)][1:]
    found = [row[1].replace(" ", "") for row in rows_of("saved/book.xlsx")]
    assert [(case, a, b) for case, a, b in zip(cases, found, expected, strict=False) if a != b] == []
    assert found[-1] == expected[-1] == "3.00"


def test_random_text_equals_openpyxls_reading_in_any_slices():
    rng = random.Random(1)
    pieces = ["word", " ", ",", ";", '"', "\t", "\n", "é", "中", "😀", "<&>", "|"]
    rows = [
        [f"r{n}", *("x" + "".join(rng.choices(pieces, k=9)) if rng.random() < 0.8 else None for _ in "abc")]
        for n in range(300)
    ]
    save("book.xlsx", Data=[["id", "text", "b", "c"], *rows])
    expected = [[cell or "" for cell in row] for row in openpyxl.load_workbook("book.xlsx").active.values][1:]
    assert rows_of("book.xlsx") == rows_of("book.xlsx", "--slices", "3") == expected


def test_titles_gaps_rich_text_and_merged_cells():
    rich = CellRichText("plain ", TextBlock(InlineFont(b=True), "bold"))
    rows = [
        ["Sales, 2024"],
        [],
        ["Region", "Town", "Sold"],
        ["North", "Ayr", 1],
        [None, rich, 2],
        [],
        ["South", None, 3],
    ]
    book = save("book.xlsx", Data=rows)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A4:A5")
    book.active["C900"].number_format = "0.00"
    book.save("book.xlsx")
    assert rows_of("book.xlsx") == [["North", "Ayr", "1"], ["North", "plain bold", "2"], ["South", "", "3"]]


def test_other_writers_xml():
    cells = [
        '<x:c t="inlineStr"><x:is><x:t>a_x000D_\nb_x005F_x0041_</x:t><x:rPh><x:t>no</x:t></x:rPh></x:is></x:c>',
        '<x:c t="str"><x:f>A1&amp;"!"</x:f><x:v>cached</x:v></x:c>',
        "<x:c><x:f>1/4</x:f><x:v>0.25</x:v></x:c>",
    ]
    header = "".join(f'<x:c t="str"><x:v>{name}</x:v></x:c>' for name in "abc")
    rows = f"<x:row>{header}</x:row><x:row>{''.join(cells)}</x:row><x:row><x:c r='C3'><x:v>1</x:v></x:c></x:row>"
    merges = '<x:mergeCells><x:mergeCell ref="B2:B3"/></x:mergeCells>'
    path = with_sheet(f'<x:worksheet xmlns:x="x"><x:sheetData>{rows}</x:sheetData>{merges}</x:worksheet>')
    assert rows_of(path) == [["a\nb_x0041_", "cached", "0.25"], ["", "cached", "1"]]


def pairs(count, start=0):
    return [["source", "target"], *([f"say {n}", f"it is {n}"] for n in range(start, start + count))]


def test_sheets_are_named_like_files_in_a_folder():
    book = save("book.xlsx", train=pairs(20), validation=pairs(3, 20), Empty=[], Secret=pairs(7, 30))
    book["Secret"].sheet_state = "hidden"
    book.save("book.xlsx")
    found = pawl_json("inspect", "book.xlsx")[0]
    assert (found["task"], found["training"]["documents"], found["held_out"]["documents"]) == ("ft", 20, 3)
    assert pawl_json("inspect", "book.xlsx/secret")[0]["documents"] == 7
    assert 'has no sheet "test", only "train", "validation"' in refusal("inspect", "book.xlsx/test")
    said = run_command([BUILD / "print_records", "book.xlsx"], capture_output=True, text=True).stderr
    assert "name one, as in book.xlsx/train" in said

    save("covered.xlsx", Cover=[["Our pairs"], [], ["Ask Ann."]], README=[["by", "Ann"]], Data=pairs(5))
    assert len(rows_of("covered.xlsx")) == 5
    save("mixed.xlsx", Legend=[["code", "meaning"], ["a", "b"]], Data=pairs(5))
    assert "have different columns" in refusal("inspect", "mixed.xlsx")


def test_a_folder_reads_its_workbooks_unless_it_has_other_data():
    Path("data").mkdir()
    save("data/a.xlsx", Data=[["text"], ["one, two"], ["three"]])
    Path("data/~$a.xlsx").write_bytes(b"\x05owner")
    assert pawl_json("inspect", "data")[0]["documents"] == 2
    Path("data/~$a.xlsx").unlink()
    Path("data/a.csv").write_text("text\nfour\n")
    assert "read only if named" in pawl("inspect", "data").stderr


def test_questions_and_their_tables_in_one_workbook():
    people = [["Name", "Score"], ["Ann", 3], ["Bob", 5]]
    questions = [["table_file", "question", "answer_text"], ["People", "who has 5?", "Bob"]]
    save("book.xlsx", People=people, Questions=questions)
    found = pawl_json("inspect", "book.xlsx/Questions")[0]
    assert (found["task"], found["usable"], found["examples"][0]["cells"]) == ("tables", 1, ["Bob"])
    found = pawl_json("inspect", "book.xlsx", "task=tables", "data.generated_questions=20")[0]
    assert (found["questions"], found["generated"]) == (21, 20)


def test_refusals():
    save("book.xlsx", Data=[["text", "n"], ["a", "=1+1"]])
    assert "book.xlsx, cell B2: its formula has never been calculated" in refusal("inspect", "book.xlsx")
    whole = Path("book.xlsx").read_bytes()
    Path("book.xlsx").write_bytes(whole[: len(whole) // 2])
    assert "cut short or damaged" in refusal("inspect", "book.xlsx")
    Path("book.xlsx").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    assert "with a password" in refusal("inspect", "book.xlsx")
    for xml, message in [
        ('<!DOCTYPE w [<!ENTITY a "aaaa">]><w>&a;</w>', "has a DTD"),
        ('<w><sheetData><row><c t="s"><v>9</v></c></row></sheetData></w>', "cell A1: the workbook is damaged"),
        ("<w><sheetData><row><c><v>1</v></c></row>", "damaged workbook"),
        ("<w><sheetData/></w>", "is empty"),
    ]:
        assert message in refusal("inspect", with_sheet(xml))


def test_shared_strings_and_cached_formulas():
    def write(result):
        with xlsxwriter.Workbook("book.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["text", "n"])
            sheet.write_rich_string(1, 0, " a ", book.add_format({"bold": True}), "b")
            sheet.write_formula(1, 1, "=1/4", book.add_format({"num_format": 9}), result)
            sheet.write_row(2, 0, ["a\r\n_x0041_\x01", "text"])

    write(0.25)
    assert rows_of("book.xlsx") == [[" a b", "25%"], ["a\n_x0041_\x01", "text"]]
    write(0)  # what it stores when it is given no result
    assert "never been calculated" in refusal("inspect", "book.xlsx")


def test_a_string_that_is_used_over_and_over_cannot_fill_memory():
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["text", "long"])
    rewrite("book.xlsx", "xl/sharedStrings.xml", lambda text: text.replace("long", "x" * 2**22))
    more = '<row><c t="s"><v>1</v></c></row>' * 9999 + "</sheetData>"
    rewrite("book.xlsx", "xl/worksheets/sheet1.xml", lambda text: text.replace("</sheetData>", more))
    done = run_command([BUILD / "print_records", "book.xlsx", "--count"], capture_output=True, text=True)
    assert done.returncode == 2 and "expands to more than 256" in done.stderr


def test_a_workbook_trains_and_is_predicted_as_its_csv_is():
    rows = pairs(40)
    save("book.xlsx", Data=[["Our pairs"], [], *rows], Other=pairs(3))
    with open("pairs.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    start = Path(__file__).parents[1] / "stored-runs/v2/run"
    words = ["train", "task=ft", f"model.name={start}", "optim.total_steps=4", "eval.metrics=none"]
    pawl(*words, "data.train=pairs.csv", "out=csv")
    pawl(*words, "data.train=book.xlsx/Data", "out=sheet", "stop.step=2")
    assert "differs from the run's" in refusal(*words, "data.train=book.xlsx/Other", "out=sheet")
    pawl(*words, "data.train=book.xlsx/Data", "out=sheet")
    assert Path("csv/model/model.safetensors").read_bytes() == Path("sheet/model/model.safetensors").read_bytes()
    predicted = [
        pawl("predict", "csv", path, "generate.max_new_tokens=2").stdout for path in ["pairs.csv", "book.xlsx/Data"]
    ]
    assert predicted[0] == predicted[1] and predicted[0].count("say") == 40
