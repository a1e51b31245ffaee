"""Research in the console, in a real browser."""

from selenium.webdriver import Keys

from tests.console.conftest import DOCUMENTS, TABLE

DROP = """
const data = new DataTransfer();
for (const [name, text] of Object.entries(arguments[1])) data.items.add(new File([text], name));
arguments[0].dispatchEvent(new DragEvent("drop", {dataTransfer: data, cancelable: true}));
"""


def test_files_become_a_pilot_a_forecast_a_full_grid_and_a_download_with_no_terminal(console, tmp_path):
    console.go("/research/new")
    (tmp_path / "suppliers.csv").write_text(TABLE)
    console.run(DROP, console.see(".drop", "documents"), DOCUMENTS)
    console.see("[type=file]").send_keys(str(tmp_path / "suppliers.csv"))
    console.see(".files", "notes.txt")
    console.click("button", "Continue")
    console.click("button", "Add a column")
    console.press("city")
    assert console.flaws() == []
    console.fill("[name=sample]", "1")
    console.click("button", "Run a pilot")
    console.see(".problem", "suppliers.csv has no column")
    console.click(".preview button", "supplier")
    console.click("button", "Run a pilot")
    console.see(".forecast", "2 questions to go: up to $")
    assert len(console.all("[role=rowheader]")) == 1
    console.click("button", "Run the rest…")
    console.click("dialog button", "Run")
    console.until(lambda: console.texts(".cell") == ["Oslo", "Bern", "not found"])
    console.click("button", "Download…")
    console.choose("dialog select", "csv")
    console.click("dialog button", "Download")
    assert "Zürich Cloud,Bern" in console.downloaded("suppliers-answers.csv").read_text()


def test_a_cell_opens_beside_its_source_and_is_reviewed_by_keys_typed_ahead(console, api):
    path = api.research()
    console.go(path.removeprefix("/v1"))
    console.see(".cell", "Oslo")
    console.press("n")
    console.see(".passage", "First closing line.\nSecond closing line.")
    assert console.texts(".passage td mark") == ["Acme", "Oslo", "12"]
    assert console.flaws() == []
    console.press("ananaunc")
    console.see(".pane textarea").send_keys("many\n")
    console.see(".problem", "not a plain number")
    console.fill(".pane textarea", "350\n")
    console.see(".cell", "corrected")
    cells = [cell for row in api.json(f"{path}/rows")["rows"][:2] for cell in row["cells"]]
    assert [(cell["value"], cell["review"]) for cell in cells] == [
        ("Oslo", "approved"),
        (12, "approved"),
        ("Bern", "unreviewed"),
        (350, "corrected"),
    ]
    first = api.json(path)["job"]["id"]
    console.gone(".pane form")
    console.press(Keys.LEFT, "r")
    console.until(lambda: api.json(path, wait=60)["job"]["id"] != first)
    console.click(".chip", "Needs attention")
    console.until(lambda: console.texts(".question") == ["Nobody"])
    console.press("n")
    assert console.see(".queries").text == "Nobody"
