import io

import pypdfium2
import pytest
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from fleet.research.documents.document import Unreadable
from fleet.research.documents.readers import extract
from tests.research.samples import pdf


def drawn(*pages, **options):
    """A PDF. Each page is a function that draws on it, or a list of (x, y, text)."""
    canvas = Canvas(file := io.BytesIO(), **options)
    for page in pages:
        page(canvas) if callable(page) else [canvas.drawString(*item) for item in page]
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def lines(data):
    return [line for line in extract("a.pdf", data).text.split("\n") if line]


MATRIX = [["Control", "Done", "Planned"], ["Disk encryption", "X", ""], ["Intrusion detection", "", "X"]]
LABELLED = [
    "Control | Done | Planned",
    "Control: Disk encryption | Done: X",
    "Control: Intrusion detection | Planned: X",
]
CELLS = [(70 + 150 * x, 700 - 16 * y, text) for y, row in enumerate(MATRIX) for x, text in enumerate(row) if text]


@pytest.mark.parametrize(
    "cells", [CELLS, sorted(CELLS, key=lambda cell: cell[0]), sorted(CELLS, key=lambda c: c[2] == "X")]
)
def test_a_mark_keeps_its_column_in_whatever_order_the_table_is_drawn(cells):
    assert lines(drawn([(70, 750, "Our controls are these."), *cells])) == ["Our controls are these.", *LABELLED]


def test_a_table_on_a_turned_page_is_read_as_it_is_shown():
    def sideways(canvas):
        canvas.translate(595, -50)
        canvas.rotate(90)
        for x, y, text in CELLS:
            canvas.drawString(x + 50, y - 300, text)

    assert lines(drawn(sideways)) == LABELLED


@pytest.mark.parametrize("style", [[("GRID", (0, 0), (-1, -1), 0.5, "black")], [("ALIGN", (1, 0), (-1, -1), "CENTER")]])
def test_wrapped_cells_stay_whole_and_a_table_keeps_its_header_on_the_next_page(style):
    question = "Is the data of customer {} encrypted while it is at rest?"
    rows = [[Paragraph(question.format(n)), "X" * (n % 2), "X" * (1 - n % 2)] for n in range(40)]
    table = Table([["Question", "Yes", "No"], *rows], [150, 60, 60], style=style)
    SimpleDocTemplate(file := io.BytesIO()).build([table])
    document = extract("a.pdf", file.getvalue())
    assert document.text.splitlines()[1:] == [
        f"Question: {question.format(n)} | {'Yes' if n % 2 else 'No'}: X" for n in range(40)
    ]
    assert document.place(len(document.text) - 1) == "page 2"


def test_a_wrapped_cell_that_is_drawn_line_by_line_stays_whole():
    header = [(70, 700, "Control"), (250, 700, "Done"), (350, 700, "Notes")]
    first = [(70, 676, "Disks of laptops"), (250, 676, "X"), (350, 676, "Checked in"), (70, 662, "are encrypted")]
    read = lines(drawn([*header, *first, (350, 662, "the spring"), (70, 638, "Badges"), (350, 638, "None")]))
    assert read[1] == "Control: Disks of laptops are encrypted | Done: X | Notes: Checked in the spring"


LEFT = [
    "The supplier keeps every backup for",
    "thirty days and then destroys it in a",
    "way that cannot be undone by anyone.",
]
RIGHT = [
    "The customer may ask for an audit at",
    "any time, and pays for it unless the",
    "audit finds a breach of this contract.",
]
COLUMNS = [(x, 700 - 14 * y, text) for x, side in ((60, LEFT), (310, RIGHT)) for y, text in enumerate(side)]


@pytest.mark.parametrize("texts", [COLUMNS, sorted(COLUMNS, key=lambda item: -item[1]), COLUMNS[3:] + COLUMNS[:3]])
def test_columns_of_prose_are_read_one_after_the_other(texts):
    assert lines(drawn([(220, 740, "Terms and conditions"), *texts])) == ["Terms and conditions", *LEFT, *RIGHT]


def test_two_tables_side_by_side_are_read_one_after_the_other():
    second = [(x / 2 + 300, y, text) for x, y, text in CELLS]
    first = [(x / 2, y, text) for x, y, text in CELLS]

    def page(canvas):
        canvas.setFontSize(6)
        for item in [*first, *second]:
            canvas.drawString(*item)

    assert lines(drawn(page)) == LABELLED * 2


def test_numbered_clauses_are_not_a_table():
    clauses = [("1.1", "Fees are due monthly."), ("1.2", "Taxes are extra."), ("(a)", "Including VAT.")]
    texts = [
        (x, 700 - 20 * y, text) for y, clause in enumerate(clauses) for x, text in zip((60, 110), clause, strict=True)
    ]
    assert lines(drawn(texts)) == [" ".join(clause) for clause in clauses]


def test_text_that_nobody_can_see_is_left_out():
    def page(canvas):
        canvas.drawString(70, 700, "Plain.")
        canvas.drawString(70, 670, "Covered.")
        canvas.rect(60, 630, 200, 60, fill=1)
        canvas.drawString(-200, 600, "Outside.")
        text = canvas.beginText(70, 580)
        text.setTextRenderMode(3)
        text.textLine("Invisible.")
        text.setTextRenderMode(0)
        canvas.drawText(text)
        canvas.setFillColor("white")
        canvas.drawString(70, 640, "White on black.")
        canvas.drawString(70, 550, "White on white.")
        canvas.setFillColor("black")
        canvas.setFontSize(0.5)
        canvas.drawString(70, 520, "Tiny.")

    assert lines(drawn(page)) == ["Plain.", "White on black."]


def test_struck_text_is_left_out_and_underlined_and_raised_text_is_kept():
    marked = "We are <strike>not</strike> <u>liable</u> for <strike>30</strike>90 days, up to 10<super>6</super> USD."
    SimpleDocTemplate(file := io.BytesIO()).build([Paragraph(marked)])
    assert lines(file.getvalue()) == ["We are liable for 90 days, up to 10^6 USD."]


def test_a_form_gives_its_values_beside_their_labels():
    def page(canvas):
        canvas.drawString(70, 700, "Limit per claim:")
        canvas.acroForm.textfield(name="a", value="USD 5,000,000", x=165, y=695, height=20)
        canvas.drawString(70, 600, "Audited:")
        for x, label in ((130, "Yes"), (190, "No")):
            canvas.acroForm.checkbox(name=label, checked=label == "No", x=x, y=598, size=12)
            canvas.drawString(x + 16, 600, label)
        canvas.drawString(70, 500, "Region:")
        canvas.acroForm.choice(
            name="c", value="eu", options=[("America", "us"), ("Europe", "eu")], x=120, y=495, height=20
        )

    assert lines(drawn(page)) == ["Limit per claim: USD 5,000,000", "Audited: ☐ Yes ☒ No", "Region: Europe"]


def test_a_hyphen_at_a_lines_end_is_kept_unless_it_only_breaks_a_word():
    text = "Within 10-\n15 days the parties re-\nsign the agree-\nment. The agreement binds the sup-\nplier."
    assert (
        " ".join(lines(pdf(text)))
        == "Within 10-15 days the parties re-sign the agreement. The agreement binds the supplier."
    )


def test_an_accent_drawn_apart_joins_its_letter():
    assert lines(drawn([(70, 700, "universit"), (115.5, 700, "¨"), (114, 700, "at Wien")])) == ["universität Wien"]


def test_running_heads_do_not_interrupt_a_sentence():
    texts = ["Backups are kept", "for 35 days", "in Zurich."]
    pages = [[(70, 810, "SUPERSEDED"), (70, 400, text), (70, 30, f"Page {n} of 3")] for n, text in enumerate(texts, 1)]
    assert lines(drawn(*pages)) == ["SUPERSEDED", "Page 1 of 3", *texts]


def scan(stamp):
    original = drawn([(70, 600, "Either party may end this agreement"), (70, 580, "with sixty days of notice.")])
    picture = pypdfium2.PdfDocument(original)[0].render(2).to_pil()

    def page(canvas):
        canvas.drawImage(ImageReader(picture), 0, 0, 595, 842)
        canvas.drawString(20, 820, stamp)

    return page


def test_a_stamped_scan_is_unread_without_ocr(without_ocr):
    page = scan("Envelope ID: 3F2A9C1E-77B0-4D21-9E55-0A1B2C3D4E5F")
    with pytest.raises(Unreadable, match="ocr extra"):
        lines(drawn(page))
    [problem] = extract("a.pdf", drawn([(70, 400, "Cover")], page)).problems
    assert problem.startswith("1 of its 2 pages (2)")


def test_a_stamped_scan_is_read_with_ocr():
    document = extract("a.pdf", drawn(scan("Envelope 7")))
    assert (
        " ".join(document.text.split()) == "Envelope 7 Either party may end this agreement with sixty days of notice."
    )
    assert (document.recognised, document.problems) == (True, [])


def test_a_locked_pdf_says_so_and_an_attachment_is_read():
    with pytest.raises(Unreadable, match="password"):
        lines(drawn([(70, 700, "Secret")], encrypt="key"))
    outer = pypdfium2.PdfDocument(pdf("Cover"))
    outer.new_attachment("annex.pdf").set_data(pdf("Annex"))
    outer.save(file := io.BytesIO())
    document = extract("a.pdf", file.getvalue())
    assert document.place(document.text.index("Annex")) == "annex.pdf, page 1"
