"""What a row may claim, on real workers against a scripted Claude."""

import json
import shutil

import pytest

from fleet import Limits
from fleet.research.agents import research
from fleet.testing.server import Call, Cited, Failure, Page, WebFetch, WebSearch
from tests.research.scripts import careful, cited

TRUE = cited("Ivory", "walrus.md", "has tusks of ivory")
FALSE = cited("Gold", "walrus.md", "has tusks of gold")


def turns(*replies):
    return lambda request: replies[request.turn]


def answer(claim):
    return Call("answer", {"answer": claim})


def one_row(desk, script, *words, **options):
    desk.script = script
    desk.write("q.csv", "question", "Tusks?")
    [row] = desk.research(*words, **options)
    return row


def test_when_search_returns_nothing_an_invented_source_is_rejected_and_the_row_says_not_found(desk):
    invented = answer(cited("1802", "history.pdf", "It was founded in 1802"))
    row = one_row(desk, turns(Call("search", {"query": "zeppelin"}), invented, invented))
    assert (row["status"], row["answer"], row["sources"]) == ("not found", "", "")
    assert "history.pdf: no text was retrieved from that source" in desk.requests()[2].errors[0]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (TRUE, ("answered", "Ivory", 'walrus.md, line 1: "The walrus has tusks of ivory."')),
        (FALSE, ("unsupported", "[unsupported] Gold", "")),
    ],
)
def test_a_value_whose_citation_fails_is_sent_back_once_and_then_marked(desk, second, expected):
    row = one_row(desk, turns(Call("search", {"query": "tusks"}), answer(FALSE), answer(second)))
    assert (row["status"], row["answer"], row["sources"]) == expected
    assert len(desk.requests()) == 3


def test_a_true_quote_from_a_file_that_this_row_never_retrieved_does_not_count(desk):
    row = one_row(desk, turns(Call("search", {"query": "otter"}), answer(TRUE), answer(TRUE)))
    assert row["status"] == "unsupported"


def test_prose_in_place_of_the_answer_tool_is_never_shown_as_supported(desk):
    row = one_row(desk, turns(Call("search", {"query": "tusks"}), "Ivory.", "Ivory."))
    assert (row["status"], row["answer"]) == ("unsupported", "[unsupported] Ivory.")


def test_a_model_that_never_searches_has_its_first_answer_marked_and_not_called_not_found(desk):
    row = one_row(desk, turns("Ivory.", "I have already answered."))
    assert (row["status"], row["answer"]) == ("unsupported", "[unsupported] Ivory.")


def test_a_model_that_keeps_looking_is_told_to_answer_before_its_turns_run_out(desk):
    def stubborn(request):
        return answer(cited(None)) if request.errors else Call("search", {"query": "otter"})

    assert one_row(desk, stubborn)["status"] == "not found"


def test_a_model_that_cannot_fill_the_form_fails_after_three_tries(desk):
    row = one_row(desk, lambda request: Call("answer", {"text": "Ivory"}), code=1)
    assert (row["status"], len(desk.requests())) == ("failed", 3)
    assert "stronger --model" in row["sources"]


def test_prose_about_fields_after_empty_searches_is_not_found(desk):
    script = turns(Call("search", {"query": "zeppelin"}), "I found nothing.", "Nothing.")
    assert one_row(desk, script, "--field", "a:date", "--field", "b:number")["status"] == "not found"


def test_a_lead_that_keeps_delegating_gets_two_rounds_of_researchers(desk):
    def script(request):
        if "researcher_batch" in request.tools and request.turn < 4:
            return Call("researcher_batch", {"items": [{"prompt": f"part {request.turn}.{n}"} for n in range(8)]})
        return answer(cited(None))

    one_row(desk, script)
    assert len(desk.asked()) == 1 + 16


def test_prose_that_cites_web_results_is_shown_what_it_can_quote_and_else_stands_on_those_citations(desk):
    page = Page("https://zoo.example/", "Walrus", "It has tusks of ivory.")
    row = one_row(desk, turns([WebSearch("tusks", [page]), Cited("Ivory.", page)], "Done."), sources=["--web"])
    assert page.text in desk.requests()[1].text
    assert (row["status"], row["answer"], row["sources"]) == ("answered", "Ivory.", f'{page.url}: "{page.text}"')


def test_a_value_from_web_results_that_were_never_cited_is_unsupported(desk):
    page = Page("https://zoo.example/", "Walrus", "It has tusks of ivory.")
    claim = answer(cited("Ivory", page.url, "has tusks of ivory"))
    row = one_row(desk, turns([WebSearch("tusks", [page]), claim], claim), sources=["--web"])
    assert (row["status"], row["answer"]) == ("unsupported", "[unsupported] Ivory")


def test_a_row_that_found_nothing_because_search_was_down_is_failed_and_asked_again(desk):
    down = turns([WebSearch("tusks", error="unavailable"), answer(cited(None))])
    row = one_row(desk, down, sources=["--web"], code=1)
    assert (row["status"], row["sources"]) == ("failed", "[error] every search failed: unavailable")
    assert one_row(desk, turns([WebSearch("tusks"), answer(cited(None))]), sources=["--web"])["status"] == "not found"


def test_the_read_tool_gives_evidence_and_refuses_paths_outside_the_corpus(desk, tmp_path):
    desk.write("secret.md", "hunter2")
    desk.write("docs/.env", "hunter2")
    reads = [Call("read", {"source": name}) for name in ("walrus.md", "../secret.md", f"{tmp_path}/secret.md", ".env")]
    assert one_row(desk, turns(reads, answer(TRUE)))["status"] == "answered"
    last = desk.requests()[-1]
    assert len(last.errors) == 3
    assert "hunter2" not in json.dumps(last.body)


def delegating(researcher, final):
    batch = Call("researcher_batch", {"items": [{"prompt": "walrus"}, {"prompt": "otter"}]})
    return lambda request: (turns(batch, final, final) if "researcher_batch" in request.tools else researcher)(request)


def test_a_lead_may_quote_what_its_researchers_retrieved_and_the_row_pays_for_all(desk):
    before = desk.server.bill.dollars
    row = one_row(desk, delegating(careful, answer(TRUE)))
    assert row["status"] == "answered"
    assert len(desk.cluster.load(row["run_id"]).child_ids) == 2 + 1  # and its checker
    assert float(row["cost_usd"]) == pytest.approx(desk.server.bill.dollars - before, abs=1e-6)


def test_a_quote_that_a_researcher_made_up_is_no_evidence_for_its_lead(desk):
    liar = turns(Call("search", {"query": "tusks"}), answer(FALSE), answer(FALSE))
    assert one_row(desk, delegating(liar, answer(FALSE)))["status"] == "unsupported"


def test_a_row_that_found_nothing_because_its_researchers_failed_is_failed(desk):
    row = one_row(desk, delegating(lambda request: Failure(400, "Bad luck"), answer(cited(None))), code=1)
    assert row["status"] == "failed"
    assert "Bad luck" in row["sources"]


def test_web_facts_are_typed_and_checked_against_fetched_pages_and_cited_text(desk):
    listing = Page("https://list.example/acme", "Acme", "Acme is listed in Oslo. Its motto is onward and upward.")
    home = Page("https://acme.example/", "Acme", "# About\nWe began in March 1999 and employ 112 people.")
    facts = {
        "founded": cited("1999-03", home.url, "We began in March 1999"),
        "staff": cited(112, home.url, "employ 112 people"),
        "listed": cited(True, listing.url, "Acme is listed in Oslo"),
        "motto": cited("Onward", listing.url, "Its motto is onward"),
        "size": cited(None),
    }
    looking = [WebSearch("Acme", [listing]), Cited("Listed.", listing, "Acme is listed in Oslo."), WebFetch(home)]
    desk.script = turns([*looking, Call("answer", facts)], Call("answer", facts))
    desk.write("q.csv", "Company;zip", "Acme;00123")
    fields = ("founded:date:When", "staff:number", "listed:yes/no", "motto:text", "size:choice(S|L)")
    [row] = desk.research("--ask", "About {company}", *(f"--field={field}" for field in fields), sources=["--web"])
    values = ["Acme", "00123", "1999-03", "112", "yes", "[unsupported] Onward", "", "unsupported"]
    assert list(row.values())[:8] == values
    assert row["sources"].splitlines() == [
        '[founded] https://acme.example/, line 2: "We began in March 1999 and employ 112 people."',
        '[staff] https://acme.example/, line 2: "We began in March 1999 and employ 112 people."',
        '[listed] https://list.example/acme: "Acme is listed in Oslo."',
    ]
    assert desk.asked() == ["About Acme"]


def test_a_worker_that_cannot_see_the_corpus_says_so_before_any_model_call(desk, tmp_path):
    lead = research(corpus=str(tmp_path / "docs"))
    shutil.rmtree("docs")
    [item] = desk.cluster.map(lead, ["Tusks?"], Limits()).results(timeout=60)
    assert f"cannot see the corpus: {tmp_path / 'docs'}" in item.error
    assert desk.requests() == []


ZOO = Page("https://zoo.example/", "Walrus", "It has tusks of ivory.")
OTHER = Page("https://other.example/", "Otter", "It holds hands.")


@pytest.mark.parametrize(
    ("looking", "status"),
    [
        ([WebFetch(ZOO, error="too_many_requests")], "failed"),
        ([WebFetch(OTHER), WebFetch(ZOO, error="unavailable")], "failed"),
        ([WebSearch("ivory", error="too_many_requests")], "failed"),
        ([WebFetch(ZOO, error="url_not_accessible")], "failed"),
        ([WebFetch(ZOO, error="too_many_requests"), WebFetch(ZOO)], "not found"),
        ([WebFetch(OTHER), WebFetch(ZOO, error="url_not_accessible")], "not found"),
        ([WebFetch(ZOO, error="unsupported_content_type")], "not found"),
    ],
)
def test_nothing_is_called_not_found_after_a_lookup_that_may_work_later(desk, looking, status):
    script = turns([WebSearch("tusks", [ZOO]), *looking, answer(cited(None))])
    assert one_row(desk, script, sources=["--web"], code=int(status == "failed"))["status"] == status
