import base64

import pytest

from fleet.research.answers.citations import Retrieved, Sources, check_value
from fleet.research.answers.evidence import in_provider_block
from fleet.research.answers.fields import ANSWER, Field
from fleet.research.answers.outcome import Status, row_status
from tests.research.samples import pdf

TEXT = "About\nAcme has 112 staff and 2.5 million users.\nIt\u2019s an illegal\n   monopoly since 1999.\n"
RETRIEVED = [Retrieved("acme.md", "lines 10-13", TEXT), Retrieved("other.pdf", "page 4", "Nothing to see here.")]


def claim(value, *citations):
    return {"value": value, "citations": [{"source": source, "quote": quote} for source, quote in citations]}


def check(*citations, retrieved=RETRIEVED):
    return check_value(ANSWER, claim("x", *citations), Sources(retrieved))


def check_answer(fields, answer, retrieved):
    return [check_value(field, answer[field.name], Sources(retrieved)) for field in fields]


def test_a_quote_gets_its_line_and_the_sources_own_words():
    value = check(("./acme.md", "it's an illegal monopoly..."))
    [citation] = value.citations
    assert (value.status, citation.source, citation.place) == (Status.ANSWERED, "acme.md", "line 12")
    assert citation.quote == "It\u2019s an illegal\n   monopoly since 1999."
    assert citation.before + citation.quote + citation.after == TEXT


@pytest.mark.parametrize(
    ("source", "quote"),
    [
        ("acme.md", "Acme has 500 staff"),
        ("acme.md", "12 staff and"),
        ("acme.md", "5 million users"),
        ("acme.md", "staff and 2"),
        ("acme.md", "legal monopoly"),
        ("acme.md", "monopoly since 199"),
        ("acme.md", "Acme has ... users"),
        ("acme.md", "Acme has 11 2 staff"),
        ("acme.md", "staff and 25 million"),
        ("acme.md", "staff and 2."),
        ("other.pdf", "Acme has 112 staff"),
        ("invented.md", "Acme has 112 staff"),
    ],
)
def test_one_bad_quote_makes_a_value_unsupported_even_beside_a_good_one(source, quote):
    value = check(("acme.md", "Acme has 112 staff"), (source, quote))
    assert value.status is Status.UNSUPPORTED
    assert [bool(citation.problem) for citation in value.citations] == [False, True]


def test_each_value_stands_on_its_own_citations():
    fields = [Field.parse(text) for text in ("staff:number", "listed:yes/no", "city")]
    answer = {"staff": claim(112.0, ("acme.md", "has 112 staff")), "listed": claim(False), "city": claim(None)}
    values = check_answer(fields, answer, RETRIEVED)
    assert [value.status for value in values] == [Status.ANSWERED, Status.UNSUPPORTED, Status.NOT_FOUND]
    assert row_status(values) is Status.UNSUPPORTED
    assert values[1].objections == ["it has no citation"]


def test_an_empty_list_is_not_found_and_a_value_of_the_wrong_type_is_unsupported():
    fields = [Field.parse("brands:list"), Field.parse("founded:date")]
    answer = {"brands": claim([]), "founded": claim("Spring 1999", ("acme.md", "monopoly since 1999"))}
    values = check_answer(fields, answer, RETRIEVED)
    assert [value.status for value in values] == [Status.NOT_FOUND, Status.UNSUPPORTED]
    assert values[1].problem.startswith("it is not a date")


@pytest.mark.parametrize(
    ("text", "quote"),
    [
        (
            "Logs are kept **35 days** in `s3`, at most.",
            "kept 35 days in s3, at most",
        ),
        ("It has 112 staff and a cat.", '"It has 112 staff."'),
        ("We use multi-\nfactor keys.", "...use multi-factor keys"),
        ("公司于一九九九年成\n立于北京。", "一九九九年成立于北京"),
    ],
)
def test_a_quote_may_differ_from_its_source_in_marks_and_line_breaks(text, quote):
    value = check(("a.md", quote), retrieved=[Retrieved("a.md", "line 1", text)])
    assert (value.status, value.citations[0].quote) == (Status.ANSWERED, text)


def fetched(source):
    result = {"type": "web_fetch_result", "url": "https://a.example/x", "content": {"source": source}}
    return {"type": "web_fetch_tool_result", "content": result}


WORDS = "Founded in 1999"
CITED = {"type": "web_search_result_location", "url": "https://a.example/x", "cited_text": WORDS}


@pytest.mark.parametrize(
    ("block", "place"),
    [
        (fetched({"type": "text", "data": f"Acme\n{WORDS}."}), "line 2"),
        (fetched({"type": "base64", "data": base64.b64encode(pdf("Acme", WORDS))}), "page 2"),
        ({"type": "text", "text": "It is old.", "citations": [CITED]}, ""),
    ],
    ids=["page", "pdf", "cited_text"],
)
def test_a_web_quote_holds_against_a_fetched_page_or_cited_text(block, place):
    value = check(("https://a.example/x/#top", WORDS), retrieved=in_provider_block(block))
    assert (value.status, value.citations[0].place) == (Status.ANSWERED, place)


def test_search_bodies_failed_fetches_and_the_models_own_words_are_no_evidence():
    blocks = [
        {"type": "web_search_tool_result", "content": [{"url": "https://a.example/x", "encrypted_content": WORDS}]},
        {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_tool_result_error"}},
        {"type": "text", "text": WORDS, "citations": None},
    ]
    assert [item for block in blocks for item in in_provider_block(block)] == []
