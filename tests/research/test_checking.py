"""The checker, and the checks that come before it."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.research.answers.citations import Retrieved, Sources, check_value
from fleet.research.answers.fields import ANSWER, Field
from fleet.research.answers.figures import follows
from fleet.research.answers.quotes import folded
from fleet.research.answers.superseded import is_superseded
from fleet.research.documents.document import Builder
from fleet.research.documents.text import clean
from fleet.research.ledger.ledger import Ledger
from fleet.testing.server import Call, Failure
from tests.research.scripts import checking, cited, thorough

DENIAL = "It is not true that we sell personal data."


def answering(*claims):
    def script(request):
        return Call("answer", claims[min(request.turn, len(claims)) - 1]) if request.turn else thorough(request)

    return script


@pytest.fixture
def privacy(desk):
    desk.write("docs/privacy.md", f"We care. {DENIAL} Backups are kept for 35 days.")
    desk.write("q.csv", "question", "personal data")
    desk.checker = checking(lambda item: item["value"] == "yes" and "They deny it.")
    return desk


FIELDS = ("--field", "sold:yes/no:Whether it is sold", "--field", "days:number")
SOLD = {"sold": cited(True, "privacy.md", "we sell personal data"), "days": cited(35, "privacy.md", "for 35 days")}
NOT_SOLD = SOLD | {"sold": cited(False, "privacy.md", "we sell personal data")}


def test_the_checker_sees_whole_sentences_and_nothing_else_and_its_objection_stands(privacy):
    privacy.script = answering(SOLD)
    [row] = privacy.research(*FIELDS)
    assert (row["sold"], row["days"], row["status"]) == ("[unsupported] yes", "35", "unsupported")
    assert "They deny it." in privacy.requests()[-1].errors[0] and "They deny it." in row["reasons"]
    [check] = privacy.checks
    assert (check.tools, len(check.messages)) == ([], 1)
    assert json.loads(check.prompt) == {
        "question": "personal data",
        "item1": {"field": "sold: Whether it is sold", "value": "yes", "sentences": [DENIAL]},
        "item2": {"field": "days", "value": 35, "sentences": ["Backups are kept for 35 days."]},
    }


def test_a_value_that_was_sent_back_can_be_mended_and_only_that_is_checked_again(privacy):
    privacy.script = answering(SOLD, NOT_SOLD)
    [row] = privacy.research(*FIELDS)
    assert (row["sold"], row["status"]) == ("no", "answered")
    privacy.requests()
    assert [len(json.loads(check.prompt)) - 1 for check in privacy.checks] == [2, 1]


@pytest.mark.parametrize("reply", [Failure(400, "Bad luck"), "Looks fine."])
def test_a_value_that_could_not_be_checked_is_failed_and_asked_again(privacy, reply):
    privacy.script, privacy.checker = answering(NOT_SOLD), lambda request: reply
    assert privacy.research(*FIELDS, code=1)[0]["status"] == "failed"
    privacy.checker = checking()
    assert privacy.research(*FIELDS)[0]["status"] == "answered"


def test_without_the_checker_figures_are_still_checked_and_the_cells_do_not_pass_as_checked_later(privacy):
    privacy.script = answering(SOLD | {"days": cited(90, "privacy.md", "kept for 35 days")})
    [row] = privacy.research(*FIELDS, "--no-verify")
    assert (row["sold"], row["days"]) == ("yes", "[unsupported] 90")
    assert privacy.requests() and not privacy.checks
    assert privacy.research(*FIELDS)[0]["sold"] == "[unsupported] yes"


def test_a_lead_that_keeps_delegating_still_has_its_value_checked(privacy):
    def script(request):
        if "researcher_batch" not in request.tools:
            return thorough(request)
        if request.turn < 4:
            return Call("researcher_batch", {"items": [{"prompt": "personal data"}] * 8})
        return Call("answer", NOT_SOLD)

    privacy.script = script
    assert privacy.research(*FIELDS)[0]["status"] == "answered"
    assert len(privacy.asked()) == 1 + 16


def test_checking_adds_less_than_a_fifth_to_a_typical_rows_bill(desk):
    sentence = "Backups of system {} are made each night, encrypted, and kept in a second region for some weeks."
    for name in "abcde":
        desk.write(f"docs/{name}.md", *[sentence.format(name)] * 9)
    desk.write("q.csv", "question", *(f"How are backups kept at site {number}?" for number in range(10)))
    desk.script = thorough
    desk.research()
    with Ledger(Path(".fleet")) as ledger:
        runs = [run for result in ledger.sheets()[0].results() for run in result.outcomes[0].runs]
    checks, leads = (sum(run.cost for run in runs if run.agent == name) for name in ("checker", "lead"))
    assert 0 < checks < leads / 5


def test_a_value_from_a_superseded_file_is_sent_back_for_the_current_one(desk):
    desk.write("docs/old.md", "# Retention (SUPERSEDED)", "", "Logs are kept for 30 days.")
    desk.write("docs/new.md", "# Retention", "This supersedes the old policy.", "", "Logs are kept for 90 days.")
    desk.write("q.csv", "question", "logs kept")
    old, new = (
        {"answer": cited(f"{n} days", name, f"kept for {n} days")} for n, name in ((30, "old.md"), (90, "new.md"))
    )
    desk.script = answering(old, new)
    assert desk.research()[0]["answer"] == "90 days"
    desk.script = answering(old)
    assert desk.research("--fresh")[0]["answer"] == "[unsupported] 30 days"


def test_a_rejected_quote_comes_back_with_the_nearest_real_text(privacy):
    privacy.script = answering({"answer": cited("A while", "privacy.md", "Backups are retained for 35 days")})
    privacy.research()
    assert 'is: "Backups are kept for 35 days."' in privacy.requests()[-1].errors[0]


def checked(quotes, *pages, retrieved=None, unit="page"):
    builder = Builder()
    for number, page in enumerate(pages, 1):
        builder.add(page, unit, number)
    document = builder.build()
    sources = Sources([Retrieved("a.pdf", "page 1", text) for text in retrieved or pages], {"a.pdf": document}.get)
    return check_value(ANSWER, {"value": "x", "citations": [{"source": "a.pdf", "quote": q} for q in quotes]}, sources)


@pytest.mark.parametrize(
    ("quote", "pages"),
    [
        ("Backups are kept for 35 days", ["Backups are kept", "for 35 days."]),
        (
            "Backups are kept for 35 days",
            ["Backups are kept\nAcme, confidential\nPage 1 of 2", "Policy 7\nfor 35 days."],
        ),
        ("at the Wirtschaftsuniversität Wien", ["He is at the Wirtschaftsuniversit\u00a8at Wien."]),
        ("at the Wirtschaftsuniversität Wien", ["He is at the Wirtschaftsuniversita\u00a8 t Wien."]),
        ("must resign the agreement", ["They must re-\nsign the agreement."]),
        ("takes 10-15 days", ["It takes 10\u2013\n15 days."]),
        ("Copyright 2008", ["Copyright 2008,2009 Acme."]),
        ("35 days", ["Backups are kept for 35 days."]),
        ("offices in Lodz and Kobenhavn", ["We have offices in Łódź and København."]),
        ('the "Services" are hosted', ["All the \u00abServices\u00bb are hosted."]),
        ("see the policy, but not here", ["Do see [the policy](https://example.com/a_b), but _not_ here."]),
        ("kept for 35 days and then destroyed", ["They are kept for 35 days[note 1] and then destroyed."]),
        ("redistribute it and/or modify it", ["// You can redistribute it and/or\n// modify it."]),
        ("is free. Use it", ["> It is free.\n .\n> Use it."]),
    ],
)
def test_an_honest_quote_holds_across_pages_hyphens_and_accents(quote, pages):
    value = checked([quote], *pages)
    assert (value.status, value.citations[0].quote) == ("answered", "\n".join(pages))


def test_a_quote_may_span_two_passages_and_is_widened_past_their_edge():
    text = "First. It is not true that we sell data to anyone at all. Last."
    value = checked(["sell data to anyone"], text, retrieved=["to anyone at all. Last.", "we sell data "])
    assert value.citations[0].quote == "It is not true that we sell data to anyone at all."


def test_a_short_quote_that_could_be_anywhere_counts_neither_for_nor_against():
    text = "Logs last 35 days. Backups last 35 days."
    assert [citation.quote for citation in checked(["Logs last 35", "35 days"], text).citations] == [text[:18]]
    assert checked(["35 days"], text).status == "unsupported"


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        ("# Title\nWe never\nsell data, e.g. to Acme Inc. Oslo. Next.", "We never\nsell data, e.g. to Acme Inc. Oslo."),
        ("Hello. We do not:\n\n- spam\n- sell data\n\nNext.", "We do not:\n\n- spam\n- sell data"),
        ("We keep 35. We sell data in version 2. Next.", "We sell data in version 2."),
        ("Hi.\n4.2. From 1. Mai we sell data. Next.", "4.2. From 1. Mai we sell data."),
        (
            "Hello. We never:\n\n- Spam.\n  Ever.\n- Do sell data.\n- Lie.",
            "We never:\n\n- Spam.\n  Ever.\n- Do sell data.",
        ),
        ("Terms:\n- Be kind.\nThat is all.\n\n- We sell data.", "- We sell data."),
        ("No. Under para. 4 Prof. Ash may not sell data.", "No. Under para. 4 Prof. Ash may not sell data."),
        ("a | b\nsell data | no\nc | d", "sell data | no"),
    ],
)
def test_a_quote_is_widened_to_its_sentence(text, sentence):
    assert checked(["sell data"], text, unit="line").citations[0].quote == sentence


def test_a_clause_in_a_list_of_paragraphs_keeps_the_words_that_forbid_it():
    text = "Be fair.\nThe supplier shall not:\n(a) rent data;\n(b) sell data.\nThe customer shall pay."
    assert checked(["sell data"], text, unit="paragraph").citations[0].quote == "\n".join(text.split("\n")[1:4])
    assert checked(["shall pay"], text, unit="paragraph").citations[0].quote == "The customer shall pay."
    [far] = checked(
        ["sell data"], text.replace("(a) rent data;\n", "(a) rent data;\n" * 60), unit="paragraph"
    ).citations
    assert (far.columns, far.quote) == ("The supplier shall not:", "(b) sell data.")


@pytest.mark.parametrize(
    ("name", "heading", "verdict"),
    [
        *(("a.md", f"Backups{label}", True) for label in (" (superseded)", " - Superseded", "\nStatus: Retired")),
        *(("a.md", line, True) for line in ("DEPRECATED", "ARCHIVED - do not use", "**Superceded** see v2")),
        *(("a.md", f"This policy {words}.", True) for words in ("is no longer in force", "has been replaced by v3")),
        ("a.md", "Superseded on 1 March 2025", True),
        *((name, "Backups", True) for name in ("superseded/a.md", "a_obsolete.md", "a (Superseded) 2.md")),
        *(("a.md", line, False) for line in ("Superseded by: N/A", "Supersedes: v2", "This data is archived nightly.")),
        *(("a.md", line, False) for line in ("OBSOLETE DEVICES", "Archived data", "Version 2 is superseded by this.")),
        ("assets.csv", "Host: a | Status: Retired", False),
        ("a.docx", "Version: 2 | Status: Superseded", True),
        ("obsolete-devices.md", "Backups", False),
    ],
)
def test_a_file_is_superseded_when_it_says_so_of_itself(name, heading, verdict):
    assert is_superseded(name, f"Acme\n\n{heading}\nLogs are kept for 30 days.") is verdict


@pytest.mark.parametrize(
    ("field", "value", "sentences", "verdict"),
    [
        ("uptime:number", 99, "Uptime is 99.9%.", False),
        ("cap:number", 2, "Up to 2,500,000 euros.", False),
        ("year:number", 2009, "Copyright 2008,2009 Acme.", True),
        ("staff:number", 120, "In 2024 120 people worked here.", True),
        ("cap:number", 1000000, "The cap is USD 10^6.", True),
        ("cap:number", 10, "The cap is USD 10^6.", False),
        ("cap:number", 500000, "Clause 7 allows half a million euros.", True),
        ("days:number", 14, "Clause 7 allows a fortnight.", True),
        ("tests:number", 2, "Since 2020 it is tested twice a year.", True),
        ("breaches:number", 0, "In 2025 there were no breaches.", True),
        ("t", "35 days, by page 4", "Backups are kept for 35 days.", True),
        ("t", "Ninety days", "Backups are kept for 35 days.", False),
        ("t", "No one but the three owners", "Since 2020 only Ash, Elm and Oak may.", True),
        ("c:choice(30 days|90 days)", "90 days", "Backups are kept for 30 days.", False),
        ("c:choice(1-50|51-200)", "51-200", "We have 120 staff.", True),
        ("day:date", "2026-03-14", "Done on 14 March 2025, and paid on 1 May 2026.", False),
        ("day:date", "2026-05-14", "They may end it on 14 March 2026.", False),
        ("day:date", "2026-05-14", "From 14 March to 1 May 2026.", False),
        ("day:date", "2026-03-14", "From 14 March to 1 May 2026.", True),
        ("day:date", "2026-03-14", "Made this 14th day of March, 2026.", True),
        ("day:date", "2026-03-14", "Signed on March 14th, 2026.", True),
        ("days:number", 90, "Backups are kept for 35 days.", False),
        ("days:number", 90, "Backups are kept for thirty-five days.", False),
        ("days:number", 35, "Backups are kept for thirty-five days.", True),
        ("months:number", 3, "Nach § 5 beträgt die Frist drei Monate.", True),
        ("months:number", 24, "The term is two (2) years.", True),
        ("months:number", 18, "The term is two (2) years.", False),
        ("cap:number", 2500000, "Up to $2.5 million.", True),
        ("cap:number", 25, "Up to $2.5 million.", False),
        ("cap:number", 5, "Up to $2.5 million.", False),
        ("cap:number:In millions", 2.5, "Up to 2 500 000 euros.", True),
        ("cap:number", 1234.5, "Bis 1.234,50 Euro.", True),
        ("cap:number", 500, "Up to 2,500 euros.", False),
        ("hosts:number", 3, "They are Ash, Elm and Oak.", None),
        ("day:date", "2019-03-01", "Signed on the first of March, 2019.", True),
        ("day:date", "2019-03-01", "Am 1. März 2019 unterzeichnet.", True),
        ("day:date", "2019-03-01", "Signed 01/03/19.", True),
        ("day:date", "2019-03-01", "2019年3月1日に署名。", True),
        ("day:date", "2019-01-03", "Signed 2019-03-01.", False),
        ("day:date", "2019-03", "Signed in 2019.", False),
        ("day:date", "2019-03-01", "Signed on 1 May 2019.", False),
        ("day:date", "2021-03-01", "It ends two years after 1 March 2019.", None),
        ("t", "We hold SOC 2", "Backups are kept for 35 days.", False),
        (
            "t",
            "(1) TLS 1.2, since 2019-03-01, for 1,000 hosts",
            "1000 hosts have used TLS 1.2 since 1 March 2019.",
            True,
        ),
        ("t:list", ["ISO 27001", "ISO 9001"], "We hold ISO 27001.", False),
    ],
)
def test_a_number_or_date_must_follow_from_its_sentences(field, value, sentences, verdict):
    assert follows(Field.parse(field), value, sentences) is verdict


WORDS = st.sampled_from(
    [
        "We",
        "not",
        "sell.",
        "Straße",
        "ﬁve",
        "e.g.",
        "2.5",
        "10-15",
        "«été»",
        "**x**",
        "(a)",
        "|",
        "北京。",
        "İzmir",
        "-",
        "#",
        "1,2",
    ]
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(WORDS, st.sampled_from([" ", "\n", "\n\n"])), min_size=6, max_size=30), st.data())
def test_any_words_copied_from_a_text_hold_and_their_figures_follow(pieces, data):
    first = data.draw(st.integers(0, len(pieces) - 5))
    pieces[first : first + 1] = [("Backups", " "), ("last", "\n")]
    text = "".join(word + gap for word, gap in pieces)
    quote = " ".join(word for word, _ in pieces[first : first + 5])
    [citation] = checked([quote], text, retrieved=[clean(text)], unit="line").citations
    assert not citation.problem and folded(quote) in folded(citation.quote)
    assert follows(ANSWER, quote, " ".join(citation.quote.split())) is True
