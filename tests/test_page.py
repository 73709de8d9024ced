"""The HTML page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.labelled import ON_VALUES, WITH_A_WHOLE_GRAPH
from support.programs import ENDLESS, FINITE, PARTS

ONE_OF_EACH = {
    "carried-state": "core-lstm-state",
    "accumulated-loss": "core-running-total",
    "stale-precompute": "core-embedding-outside",
    "shared-graph": "core-two-losses",
    "growing-graph": "ema-usage-penalty-retained",
    "step-before-backward": "core-two-grus",
    "inplace-write": "attention-zeroed-after-softmax",
    "severed-graph": "dice-on-thresholded-mask",
    "unused-input": "reweighting-grad-over-spare-head",
    "non-leaf": "deepcopy-after-hook-kept-output",
    "inference-tensor": "keyword-probe-on-served-features",
    "non-scalar-loss": "rank-loss-left-per-sample",
    "attached-export": "federated-test-loss-to-numpy",
    "untrained-parameter": "core-embedding-left-out",
    "starved-parameter": "rotation-from-tensor-literal",
    "stale-gradient": "each-optimizer-clears-after-itself",
    "held-graph": "meter-sums-loss-tensors",
    "needless-retain": "core-retain-everywhere",
    "wasted-backward": "judge-loss-reaches-forger",
    **ON_VALUES,
    **WITH_A_WHOLE_GRAPH,
}
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OUTSIDE_THE_PICTURE = """svg => [...svg.querySelectorAll('text')].filter(text => {
    const inner = text.getBoundingClientRect(), outer = (text.closest('.card')?.querySelector('rect') ?? svg).getBoundingClientRect();
    return inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1 || inner.left < outer.left - 1;
}).map(text => text.textContent)"""  # noqa: E501

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, project):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))

    def open_report(verb="run"):
        done = project.gradwhy(verb, "--html", "report.html", "train.py")
        assert "bug in gradwhy" not in done.err
        page.goto((project.folder / "report.html").as_uri())
        assert len(requests) == 1, "the page is self-contained"
        return page

    yield open_report
    page.close()


@pytest.mark.parametrize("rule", ONE_OF_EACH)
def test_each_rule_has_a_picture_with_one_fault(case, show, rule):
    case(ONE_OF_EACH[rule])
    page = show()
    assert f"[{rule}]" in page.inner_text("section")
    picture = page.locator("svg.picture").first
    assert picture.locator("path.fault").count() == picture.locator(".at-fault").count() == 1
    assert picture.evaluate(OUTSIDE_THE_PICTURE) == []
    assert page.locator("svg.plot").count() == (rule in ("growing-graph", "held-graph"))


@pytest.mark.parametrize("verb", ["run", "map"])
def test_the_matrix_shows_the_holes_of_a_mask(case, show, verb):
    case("block-summary-sees-ahead")
    rows = (
        show(verb)
        .locator(".dependence tr")
        .evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.className))")
    )
    marked = {
        (row, column) for row, cells in enumerate(rows[2:]) for column, cell in enumerate(cells[1:]) if cell == "wrong"
    }
    assert marked == {(row, column) for row in range(12) for column in range(row + 1, row // 4 * 4 + 4)}
    assert all(rows[2 + at][1 + at].startswith("heat-") for at in range(12))


def test_the_matrix_shows_which_samples_an_output_has_read(case, show):
    case("both-directions-joined-by-view")
    second = show().locator(".dependence tr").nth(3)
    assert second.locator("td").all_inner_texts() == ["", "", "✕", "✕", "", "", "", ""]


def test_dark_and_narrow(case, show):
    case("core-lstm-state")
    page = show()
    assert page.locator(".heading").all_text_contents() == ["step 1", "step 2"]
    assert "freed" in page.locator(".card.freed").text_content()
    colours = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert colours[0] != colours[1]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_table_of_parameters(case, show):
    case("core-embedding-left-out")
    rows = [row.split("\t") for row in show().locator("#parameters tr").all_inner_texts()]
    assert ["lookup.weight", "12 × 16", "yes", "no", "nothing"] in rows  # noqa: RUF001
    assert ["tagger.bias", "3", "yes", "yes", "optimizer (Adam)"] in rows


@pytest.mark.slow
def test_a_huge_graph_is_folded(project, show):
    project.write(FINITE.replace("    loss =", "    for _ in range(50_000):\n        h = h.sin()\n    loss ="))
    page = show()
    assert page.locator(".card").count() <= 10
    assert "50,000 nodes" in page.locator("svg.picture").text_content()


def test_source_text_stays_text_and_fix_shows_its_diff(project, show):
    markup = "</pre></svg><img src=x onerror=alert(1)>"
    project.write(FINITE.replace("optimizer.step()", f"optimizer.step()  # {markup} \x1b[2J"))
    page = show("fix")
    assert page.locator("img").count() == 0
    assert markup in page.inner_text(".source") and markup in page.inner_text("#repairs .diff")
    assert "\x1b" not in project.read("report.html")
    assert "+    h = h.detach()" in page.inner_text("#repairs .diff")
    assert "no finding remains" in page.inner_text("#repairs")


CONTRAST = """cell => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => (c /= 255) <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4)
        .reduce((sum, c, at) => sum + c * [.2126, .7152, .0722][at], .05);
    const [ink, paper] = [getComputedStyle(cell).color, getComputedStyle(cell).backgroundColor].map(light);
    return [Math.max(ink, paper) / Math.min(ink, paper), paper];
}"""  # noqa: E501


def test_the_heat_map(project, show):
    project.write(PARTS.replace("0.1 * penalty", "0.001 * penalty") + ENDLESS)
    page = show("map")
    assert page.inner_text("h2") == "20 of 100 weights are trained"
    table = page.locator("table.map").first
    assert table.locator("th.term code").all_inner_texts() == ["fit", "penalty"]
    rows = {row.locator("th").inner_text(): row for row in table.locator("tbody tr").all()}
    assert list(rows) == [f"net.{name}" for name in ("coder", "gate", "spare", "head", "stem")]
    assert page.locator(".curves figcaption").all_inner_texts() == ["fit", "penalty"]
    assert all(len(line.get_attribute("points").split()) == 16 for line in page.locator(".curves polyline").all())
    assert rows["net.coder"].locator(".cell").all_inner_texts() == ["0", "-"]
    assert "gate = net.gate(h).detach()" in rows["net.gate"].inner_text()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert min(cell.evaluate(CONTRAST)[0] for cell in page.locator(".cell").all()) >= 4.5
        large, small = (cell.evaluate(CONTRAST)[1] for cell in rows["net.head"].locator(".cell").all())
        assert large < small, "a larger norm is darker"
    assert not page.locator("details tbody tr").first.is_visible()
    page.click("summary")
    assert page.locator("details tbody tr:visible").count() == 10
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_names_in_the_heat_map_stay_text(project, show):
    markup = "<img src=x onerror=alert(1)>"
    source = PARTS.replace(
        "return fit + 0.1 * penalty", f"both = {{'{markup}': fit, 'b': penalty}}; return sum(both.values())"
    )
    project.write(source.replace(".detach()", f".detach()  # {markup}") + ENDLESS)
    page = show("map")
    assert page.locator("img").count() == 0 and page.inner_text("table.map").count(markup) == 2
