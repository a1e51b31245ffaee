import json

import pytest

from fleet.core.errors import FleetError
from fleet.research.answers.answer_form import filled, schema, typed
from fleet.research.answers.fields import Field
from fleet.research.questions import read_questions
from fleet.research.spec import load_spec
from fleet.research.tables.template import Template


def test_a_template_takes_any_column_name_and_never_reads_a_cell_as_a_template():
    template = Template("{{{Co. name}}} in {a:b}? {co. NAME}")
    assert template.names == ["Co. name", "a:b"]
    assert template.fill(["{a:b}", "Oslo"]) == "{{a:b}} in Oslo? {a:b}"


@pytest.mark.parametrize(("text", "message"), [("Who?", "names no column"), ("{a", "stray"), ("{a} {}", "stray")])
def test_a_broken_template_is_refused(text, message):
    with pytest.raises(FleetError, match=message):
        Template(text)


@pytest.mark.parametrize(
    "spelling", ["choice(S|L):Size", "Choice[S, L]:Size", "enum=S|L:Size", "choice:S|L:Size", "choice: S, L:Size"]
)
def test_a_choice_may_be_spelled_in_several_ways(spelling):
    assert Field.parse(f"x:{spelling}") == Field(name="x", type="choice", choices=("S", "L"), description="Size")


@pytest.mark.parametrize("description", ["How big it is, roughly", "Its size (S|L)", "Size"])
def test_a_description_is_not_taken_for_a_choices_options(description):
    with pytest.raises(FleetError, match="needs two or more options"):
        Field.parse(f"x:choice:{description}")


def test_a_description_may_hold_colons_and_brackets():
    assert Field.parse("size:choice(1:1|Big):Ratio: see (a)") == Field(
        name="size", type="choice", choices=("1:1", "Big"), description="Ratio: see (a)"
    )


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("text", "x", ["x"]),
        ("number", 2.5, "many"),
        ("Yes/No", False, "perhaps"),
        ("yes_no", True, "perhaps"),
        ("date", "1999-02", "1999-02-30"),
        ("choice(a,b)", "b", "c"),
        ("list", ["a"], "a"),
    ],
)
def test_each_type_takes_its_own_values_only(kind, good, bad):
    field = Field.parse(f"x:{kind}")
    assert typed(field, good) == good
    with pytest.raises(ValueError, match="it is not"):
        typed(field, bad)


def test_any_field_name_gets_a_schema_key_of_its_own():
    fields = [Field(name=name) for name in ("Year founded", "year-founded", "設立", "社員")]
    assert list(schema(fields)["properties"]) == ["year_founded", "field2_year_founded", "field3", "field4"]


def test_the_usual_slips_in_an_answers_shape_cost_no_turn():
    citation = {"source": "a.md", "quote": "the words"}
    given = {"c": json.dumps({"value": 1, "citations": [{**citation, "page": 2}]}), "a": None, "b": {"value": None}}
    blank = {"citations": [], "reason": "", "value": None}
    answer = filled(list("abc"), given)
    assert answer == {"a": blank, "b": blank, "c": {"citations": [citation], "reason": "", "value": 1}}


def test_null_in_quotation_marks_is_no_value_unless_a_source_is_cited_for_it():
    given = {"a": "null", "b": {"value": "null"}, "c": {"value": "null", "citations": [{"source": "a", "quote": "q"}]}}
    assert [claim["value"] for claim in filled(list("abc"), given).values()] == [None, None, "null"]


def test_a_terminals_colour_codes_are_no_part_of_a_header_or_a_question(tmp_path):
    (tmp_path / "q.csv").write_text("\x1b[1mquestion\x1b[0m\n\x1b[32mIs [1m] a \x1b[38;5;9mrange\x1b[m?\x1b[K\n")
    rows = read_questions(load_spec(tmp_path / "q.csv", web=True), {}).rows
    assert [row.text for row in rows] == ["Is [1m] a range?"]


def test_each_sheet_has_its_own_default_output(tmp_path):
    assert load_spec(tmp_path / "f.xlsx", web=True, sheet="HR & pay").output == tmp_path / "f-HR-pay-answers.xlsx"


def test_a_job_file_reads_paths_from_its_own_folder_and_flags_win(tmp_path):
    (tmp_path / "docs").mkdir()
    job = tmp_path / "job.toml"
    job.write_text(
        '\ufeffinput = "a.csv"\ncorpus = "docs"\nbudget = 2\n[fields]\nsize.choices = ["S", "L"]\nage = "number:Years"'
    )
    spec = load_spec(job, budget=9.0, model=None)
    assert (spec.corpus, spec.output, spec.budget) == (tmp_path / "docs", tmp_path / "a-answers.csv", 9)
    assert spec.fields == [Field.parse("size:choice(S|L)"), Field.parse("age:number:Years")]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("budjet = 2", "Did you mean 'budget'"),
        ("budget = -1", "must be above"),
        ("budget = nan", "must be above"),
        ('budget = "lots"', "budget: Input should be a valid number"),
        ('corpus = "nowhere"', "is not a folder"),
        ('out = "a.csv"', "is the input file"),
        ('out = "link.csv"', "is the input file"),
        pytest.param(f'out = "{"a" * 300}.csv"', "cannot be used: File name too long", id="long name"),
        ('out = "a.pdf"', "ends in one of: .csv"),
        ('out = "a.csv/b.csv"', "not a writable folder"),
        ('agent = "app:mine"', "Leave out --corpus"),
        ('[fields.x]\ntype = "numbr"', "Did you mean 'number'"),
        ('[fields.x]\ntype = "choice"', "two or more options"),
        ('[fields.x]\ntyp = "text"', "fields.x.typ is not valid"),
        ("[fields.Status]", "is taken"),
        ("ask = ", "line 3"),
    ],
)
def test_a_mistake_in_a_job_is_named(tmp_path, lines, message):
    (tmp_path / "a.csv").write_text("question\n")
    (tmp_path / "link.csv").symlink_to("a.csv")
    (tmp_path / "job.toml").write_text(f'input = "a.csv"\nweb = true\n{lines}\n')
    with pytest.raises(FleetError, match=message):
        load_spec(tmp_path / "job.toml")
