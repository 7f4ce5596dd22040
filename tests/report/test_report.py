from dataclasses import replace

import pytest
from rich.console import Console

from edgethermo.report import evaluate
from edgethermo.report.summary import summarise


@pytest.mark.filterwarnings("error")
def test_a_hostile_name_stays_text_in_a_browser(trained, table, oil, browser, tmp_path):
    assessment = evaluate(trained.path, table)
    details = {
        "importance": {oil: {oil: 0.7, "load": 0.3}},
        "attention": {"channels": [oil, "load", "ambient"], "weights": [[0.5, 0.3, 0.2]] * 3},
        "candidates": {oil: {oil: 1.0, "linear": None}},
        "chosen": {f"{oil}+6h": oil},
        oil: [{oil: oil}],
    }
    page = tmp_path / "report.html"
    page.write_text(
        replace(assessment, metrics=assessment.metrics | {"details": details}).documents["report.html"]
    )
    browser.get(page.as_uri())

    assert browser.title.startswith(f"{oil}+6h")
    assert browser.find_element("css selector", "#scores .model th").text == f"{oil}+6h"
    assert not browser.find_elements("tag name", "script")
    assert (
        browser.execute_script("return [...document.images].map(image => image.naturalWidth)") == [1100] * 2
    )
    assert len(browser.find_elements("css selector", "#attention line")) == 3
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert not browser.get_log("browser")
    headings = {heading.text for heading in browser.find_elements("tag name", "h2")}
    assert {"Scores", "Intervals", "Alarms", "Input correlations", "Feature importance"} <= headings


def test_a_hostile_name_stays_text_in_the_terminal(trained, oil):
    console = Console(width=300)
    with console.capture() as captured:
        console.print(trained.summary)
    assert f"{oil}+6h" in captured.get()


def test_a_long_name_stays_whole_in_a_narrow_terminal(trained):
    name, console = "Transformer 12, top oil temperature at the north radiator (°C)+6h", Console(width=80)
    outputs = {name: next(iter(trained.metrics["outputs"].values()))}
    with console.capture() as captured:
        console.print(summarise(trained.metrics | {"outputs": outputs}))
    assert f"{name}\n  MAE {outputs[name]['mae']:.3f}, " in captured.get()
