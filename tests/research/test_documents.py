import datetime
import gzip
import io
from email.message import EmailMessage

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font, PatternFill

from fleet.research.documents import reading
from fleet.research.documents.document import Unreadable
from fleet.research.documents.readers import extract
from tests.research.samples import docx, links, pdf, zipped


def lines(name, data):
    return [line for line in extract(name, data.encode() if isinstance(data, str) else data).text.split("\n") if line]


def place(document, words):
    return document.place(document.text.index(words))


def run(text, look=""):
    return f"<r><rPr>{look}</rPr><t>{text}</t></r>"


def paragraph(*runs, settings=""):
    return f"<p><pPr>{settings}</pPr>{''.join(r if r.startswith('<') else run(r) for r in runs)}</p>"


@pytest.mark.parametrize(
    "unseen",
    [
        *(run("not ", look) for look in ("<strike/>", "<dstrike/>", "<vanish/>", '<color val="FFFFFF"/>')),
        run("not ", '<rStyle val="Child"/>'),
        f"<del>{run('not ')}</del>",
        f"<moveFrom>{run('not ')}</moveFrom>",
        f"<sdt><sdtPr><showingPlcHdr/></sdtPr><sdtContent>{run('Click here')}</sdtContent></sdt>",
        "<r><instrText>REF x</instrText></r>",
    ],
)
def test_word_text_that_is_struck_or_hidden_is_left_out(unseen):
    styles = '<style styleId="Gone"><rPr><strike/></rPr></style><style styleId="Child"><basedOn val="Gone"/></style>'
    live = "<ins>" + run("liable.", '<rStyle val="Gone"/><strike val="0"/>') + "</ins>"
    assert lines("a.docx", docx(paragraph("We are ", unseen, live), styles=styles)) == ["We are liable."]


def test_word_clauses_have_the_numbers_that_word_shows():
    levels = [("decimal", "%1."), ("decimal", "%1.%2"), ("lowerRoman", "(%3)")]
    definition = "".join(
        f'<lvl ilvl="{n}"><numFmt val="{f}"/><lvlText val="{t}"/></lvl>' for n, (f, t) in enumerate(levels)
    )
    numbering = (
        f'<abstractNum abstractNumId="0">{definition}</abstractNum><num numId="1"><abstractNumId val="0"/></num>'
        '<num numId="2"><abstractNumId val="0"/><lvlOverride ilvl="0"><startOverride val="1"/></lvlOverride></num>'
    )

    def clause(level, list_id=1):
        return paragraph("x", settings=f'<numPr><ilvl val="{level}"/><numId val="{list_id}"/></numPr>')

    removed = paragraph(f"<del>{run('x')}</del>", settings='<pStyle val="Clause"/><rPr><del/></rPr>')
    body = [clause(0), clause(1), clause(2), clause(2), removed, paragraph("x", settings='<pStyle val="Clause"/>')]
    styles = '<style styleId="Clause"><pPr><numPr><numId val="1"/></numPr></pPr></style>'
    file = docx("".join([*body, clause(1), clause(0, 2)]), numbering=numbering, styles=styles)
    assert lines("a.docx", file) == ["1. x", "1.1 x", "(i) x", "(ii) x", "2. x", "2.1 x", "1. x"]


def test_word_ticks_choices_powers_notes_and_text_boxes_are_read():
    def field(data):
        return f"<r><fldChar><ffData>{data}</ffData></fldChar></r>"

    boxes = field('<checkBox><default val="1"/><checked val="0"/></checkBox>'), field("<checkBox><checked/></checkBox>")
    choice = field('<ddList><result val="1"/><listEntry val="US"/><listEntry val="EU"/></ddList>')
    box = f"<txbxContent>{paragraph('Boxed')}</txbxContent>"
    body = [
        paragraph(boxes[0], " Yes ", boxes[1], " No ", choice, '<r><sym font="Wingdings" char="F0FE"/></r>'),
        paragraph("USD 10", run("6", '<vertAlign val="superscript"/>'), '<r><footnoteReference id="5"/></r>'),
        paragraph(f"<r><AlternateContent><Choice>{box}</Choice><Fallback>{box}</Fallback></AlternateContent></r>"),
        paragraph('<del><r><footnoteReference id="6"/></r></del>'),
    ]
    notes = f'<footnote id="5">{paragraph("A year.")}</footnote><footnote id="6">{paragraph("Gone.")}</footnote>'
    expected = ["☐ Yes ☒ No EU☒", "USD 10^6[note 1]", "Boxed", "[note 1] A year."]
    assert lines("a.docx", docx("".join(body), footnotes=notes)) == expected


def test_a_word_table_names_its_columns_through_merged_cells():
    def cell(text, merge=""):
        return f"<tc><tcPr>{merge}</tcPr>{paragraph(text)}</tc>"

    rows = [
        cell("System", '<vMerge val="restart"/>') + cell("Encrypted", '<gridSpan val="2"/>'),
        cell("", "<vMerge/>") + cell("at rest") + cell("in transit"),
        cell("CRM", '<vMerge val="restart"/>') + cell("") + cell("X"),
        "<trPr><del/></trPr>" + cell("Old") + cell("X") + cell("X"),
        cell("", "<vMerge/>") + cell("X") + cell(""),
    ]
    read = lines("a.docx", docx(f"<tbl>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbl>"))
    assert read[2:] == ["System: CRM | Encrypted in transit: X", "System: CRM | Encrypted at rest: X"]


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_gives_its_visible_cells_with_their_units_and_rows():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Vendors"
    edited = CellRichText(TextBlock(InlineFont(strike=True), "Old "), "Acme")
    rows = [["Vendor list"], [], ["Region", "Name", "Secret", "Fee", "Share", "Since"]]
    rows += [["EU", edited, "s", 1200, 0.25, datetime.date(2024, 3, 1)], [None, "Bolt", "s", 5], ["US", "Hidden"]]
    for row in rows:
        sheet.append(row)
    sheet.merge_cells("A4:A5")
    sheet["D4"].number_format, sheet["E4"].number_format = "[$€-407]#,##0.00", "0%"
    sheet["D5"].font = Font(strike=True)
    sheet.row_dimensions[6].hidden = sheet.column_dimensions["C"].hidden = True
    book.create_sheet("Internal").sheet_state = "hidden"
    book["Internal"]["A1"] = "secret"
    document = extract("a.xlsx", saved(book))
    assert document.text.splitlines()[4:] == [
        "Region: EU | Name: Acme | Fee: €1200 | Share: 25% | Since: 2024-03-01",
        "Region: EU | Name: Bolt",
    ]
    assert (place(document, "Bolt"), document.problems) == ("sheet Vendors, row 5", [])
    sheet["D5"] = "=D4*2"
    assert "no saved result" in extract("a.xlsx", saved(book)).problems[0]


def test_slides_are_read_in_their_shown_order_with_their_notes():
    def shape(text, role="body", extra="", look=""):
        body = f"<txBody><p><r><rPr {look}/><t>{text}</t></r></p></txBody>"
        return f'<sp><nvSpPr><cNvPr {extra}/><nvPr><ph type="{role}"/></nvPr></nvSpPr>{body}</sp>'

    def slide(*shapes, extra=""):
        return f"<sld {extra}><cSld><spTree>{''.join(shapes)}</spTree></cSld></sld>"

    order = "".join(f'<sldId r:id="{key}"/>' for key in ("slide2", "slide", "slide1"))
    unseen = shape("Hidden", extra='hidden="1"') + shape("Struck", look='strike="sngStrike"')
    unseen += shape("Parked").replace("</sp>", '<spPr><xfrm><off x="-9" y="0"/><ext cx="5" cy="5"/></xfrm></spPr></sp>')
    files = {
        "_rels/.rels": links(officeDocument="ppt/presentation.xml"),
        "ppt/presentation.xml": f'<p xmlns:r="x/relationships"><sldIdLst>{order}</sldIdLst></p>',
        "ppt/_rels/presentation.xml.rels": links(slide="a.xml", slide1="b.xml", slide2="c.xml"),
        "ppt/a.xml": slide(shape("Skipped"), extra='show="0"'),
        "ppt/b.xml": slide(f"<grpSp>{shape('RTO 4 hours')}</grpSp>", unseen, shape("Recovery", "title")),
        "ppt/_rels/b.xml.rels": links(notesSlide="notes.xml"),
        "ppt/notes.xml": slide(shape("Tested yearly")),
        "ppt/c.xml": slide(shape("Welcome")),
    }
    assert lines("a.pptx", zipped(files)) == ["Welcome", "Recovery", "RTO 4 hours", "Speaker notes: Tested yearly"]
    assert place(extract("a.pptx", zipped(files)), "RTO") == "slide 3"


def test_opendocument_text_is_read_without_its_changes_and_with_its_numbers():
    content = """<d><style name="S"><text-properties text-line-through-style="solid"/></style>
    <list-style name="L"><n level="1" num-format="1" num-suffix="."/><n level="2" num-format="a" display-levels="2"/>
    </list-style><body><text><tracked-changes><p>Deleted</p></tracked-changes>
    <list style-name="L"><list-item><p>We are<s/><span style-name="S">not </span>liable.
    <annotation><p>Why?</p></annotation></p>
    <list><list-item><p>Always.</p></list-item></list></list-item></list><section display="none"><p>Hidden</p></section>
    <table><table-header-rows><table-row><table-cell><p>Item</p></table-cell><table-cell><p>Days</p></table-cell>
    </table-row></table-header-rows><table-row><table-cell><p>Logs</p></table-cell><table-cell><p>7</p></table-cell>
    </table-row></table></text></body></d>"""
    file = zipped({"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content})
    assert lines("a.odt", file) == ["1. We are liable.", "1.a Always.", "Item | Days", "Item: Logs | Days: 7"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"Kept for {\b 35}\~days in Z\'fcrich.\par", ["Kept for 35 days in Zürich."]),
        (r"{\f1 \'c4\'e0} \u8364? \uc2\u-10179??\u-8704??", ["Да € 😀"]),
        (r"a{\strike b}{\v c}{\deleted d}\strike e\strike0 f{\*\unknown g}{\pict 00ff}10{\super 6}", ["af10^6"]),
        (r"{\listtext 1.\tab}See {\field{\*\fldinst REF x}{\fldrslt clause 2}}\par", ["1. See clause 2"]),
        (r"{\field{\*\fldinst FORMCHECKBOX{\*\formfield{\fftype1\ffres1}}}{\fldrslt}} No", ["☒ No"]),
        (r"\trowd\intbl A\cell B\cell C\cell\row\trowd\intbl d\cell\cell X\cell\row", ["A | B | C", "A: d | C: X"]),
    ],
)
def test_rich_text_is_decoded(source, expected):
    assert lines("a.doc", r"{\rtf1\ansi{\fonttbl{\f0 Arial;}{\f1\fcharset204 Arial;}}\f0 " + source + "}") == expected


def test_a_web_page_is_read_as_a_browser_shows_it():
    page = """<meta charset="koi8-r"><style>.old, #x > b { text-decoration: line-through } .no { display: none }</style>
    <p>Да <del>a</del><s>b</s><i class=old>c</i><i hidden>d</i><i style="DISPLAY: none">e</i>10<sup>6</sup>
    <div class="no"><p>f</div><ol start=3><li><p>Third<li>Fourth <input type=checkbox checked> <input value=EU></ol>
    <table><tr><th>Name<th>Plan<tr><td rowspan=2>CRM<td>A<tr><td>B</table><ul><li>Item</ul>"""
    expected = ["Да 10^6", "3. Third", "4. Fourth ☒ EU", "Name | Plan", "Name: CRM | Plan: A", "Name: CRM | Plan: B"]
    assert lines("a.html", page.encode("koi8-r")) == [*expected, "• Item"]


@pytest.mark.parametrize(
    "data",
    [
        'System,Owner,Days\nCRM,"Zoë, Ops",30\n',
        "sep=;\r\nSystem;Owner;Days\r\n\r\nCRM;Zoë, Ops;30\r\n",
        "Asset list;;\nExported by;Finance;\n;;\nSystem;Owner;Days\nCRM;Zoë, Ops;30\n",
        "System\tOwner\tDays\nCRM\tZoë, Ops\t30\n".encode("utf-16"),
    ],
)
def test_each_row_of_a_csv_file_names_its_columns(data):
    assert lines("a.csv", data)[-1] == "System: CRM | Owner: Zoë, Ops | Days: 30"


def test_rows_are_not_labelled_by_a_first_row_of_values_or_by_the_table_above():
    assert lines("a.csv", "CRM,Yes,30\nERP,No,40\n") == ["CRM | Yes | 30", "ERP | No | 40"]
    assert lines("a.csv", "A,B,C\nx,y,1\n\nD,E,F\nu,v,2\n")[-1] == "D: u | E: v | F: 2"
    assert lines("a.csv", "A,B,C\nx,y,z\n\nd,e,f\nu,v,w\n")[-1] == "A: u | B: v | C: w"


@pytest.mark.parametrize("text", ["A PDF starts with\n%PDF-1.4", "name: x\nmessage-id: 5", "<!-- a -->\n# Title"])
def test_text_that_only_resembles_another_format_is_read_as_it_is(text):
    assert lines("notes.txt", text) == text.split("\n")


def test_white_text_is_left_out_unless_something_may_be_behind_it():
    page = '<p>Seen <span style="color: #FFF">unseen</span><span style="position:absolute; left:-9999px">far</span>'
    assert lines("a.html", page) == ["Seen"]
    assert lines("a.html", f'<body bgcolor="black">{page}') == ["Seen unseen"]
    rich = r"{\rtf1{\colortbl;\red255\green255\blue255;\red0\green0\blue0;}Seen {%s\cf1 unseen}}"
    assert (lines("a.rtf", rich % ""), lines("a.rtf", rich % r"\cb2")) == (["Seen"], ["Seen unseen"])
    content = """<d><style name="W"><text-properties color="#ffffff"/></style>
    <body><text><p>Seen <span style-name="W">unseen</span></p></text></body></d>"""
    assert lines("a.odt", zipped({"mimetype": "opendocument", "content.xml": content})) == ["Seen"]
    book = openpyxl.Workbook()
    book.active.append(["Seen", "unseen"])
    book.active["A1"].font = book.active["B1"].font = Font(color="FFFFFF")
    book.active["A1"].fill = PatternFill("solid", fgColor="000080")
    assert lines("a.xlsx", saved(book)) == ["# Sheet", "Seen"]


def test_a_mailbox_gives_each_message_its_place():
    message = "From a@example.com Mon Mar 16 09:00:00 2026\nContent-Transfer-Encoding: base64\n\n{}\n\n"
    document = extract("inbox", (message.format("T25l") + message.format("VHdv")).encode())
    assert place(document, "Two") == "message 2.eml, line 2"


def test_a_page_that_leaves_its_font_tags_open_is_read():
    assert len(lines("a.html", "<font>line<br>" * 600)) == 600


def test_merged_cells_cannot_multiply_a_small_file_without_limit():
    row = f'<tr><tc><tcPr><gridSpan val="999"/></tcPr>{paragraph("a " * 5000)}</tc></tr>'
    with pytest.raises(Unreadable, match="unpacks to more"):
        extract("a.docx", docx(f"<tbl>{row * 500}</tbl>"))


def test_mail_gives_its_decoded_text_its_date_and_its_attachments():
    inner, mail = EmailMessage(), EmailMessage()
    inner.set_content("Renewed for €5 million.", cte="base64")
    mail["Subject"], mail["Date"] = "Prüfung", "Mon, 16 Mar 2026 09:00:00 +0000"
    mail.set_content("It did not pass.")
    mail.add_alternative("<p>It did <s>not</s> pass.</p>", subtype="html")
    mail.add_attachment(pdf("Cover", "Two findings."), "application", "pdf", filename="report.pdf")
    mail.add_attachment(bytes(range(256)), "application", "octet-stream", filename="dump.bin")
    mail.add_attachment(inner)
    for name in ("a.eml", "saved mail"):
        document = extract(name, mail.as_bytes())
        assert "Subject: Prüfung\n\nIt did pass.\n" in document.text
        assert (document.date, place(document, "Two findings")) == ("2026-03-16", "report.pdf, page 2")
        assert place(document, "€5 million").startswith("attachment 3.eml")
        assert [problem.partition(":")[0] for problem in document.problems] == ["dump.bin"]


def test_an_archive_gives_the_inner_file_as_the_place():
    inner = zipped({"access.docx": docx(paragraph("Keys are used."))})
    files = {
        "2026/inner.zip": inner,
        "__MACOSX/._a": b"\0\5",
        ".env": "secret",
        "log.txt.gz": gzip.compress(b"Logged."),
    }
    document = extract("a.zip", zipped(files))
    assert (document.text, document.problems) == ("Keys are used.\nLogged.\n", [])
    assert place(document, "Keys") == "2026/inner.zip, access.docx, paragraph 1"


def test_archives_are_refused_past_their_limits(monkeypatch):
    monkeypatch.setattr(reading, "MAX_UNPACKED_BYTES", 100_000)
    monkeypatch.setattr(reading, "MAX_INNER_FILES", 20)
    deep = b"text"
    for _ in range(6):
        deep = zipped({"in": deep})
    small = zipped({"a.txt": "a" * 30_000})
    refused = {
        "nested more than 4 deep": deep,
        "unpacks to more": zipped({f"{number}.zip": small for number in range(4)}),
        "more than 20 files": zipped({f"{number}.txt": "a" for number in range(21)}),
    }
    for reason, data in refused.items():
        with pytest.raises(Unreadable, match=reason):
            extract("a.zip", data)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.doc", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1 some text"),
        ("a.ps", b"%!PS-Adobe-3.0\n(text) show"),
        ("a.xml", b'<?xml version="1.0"?><w:wordDocument><w:t>text</w:t></w:wordDocument>'),
        ("a.xlsx", b"not a workbook"),
        ("a.docx", docx("<p>")),
        ("a.docx", docx("<p>" * 5000 + "</p>" * 5000)),
        ("a.rtf", b"{\\rtf1" + b"{" * 5000),
        ("a.eml", b"Content-Type: multipart/encrypted; boundary=a\n\n--a\n\nxyz\n--a--"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_rightly_is_never_given_as_source(name, data):
    with pytest.raises(Unreadable):
        extract(name, data)
