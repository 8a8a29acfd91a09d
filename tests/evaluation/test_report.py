"""`converse-loop eval`, and its report in a real browser."""

import re

import pytest

from converse_loop import Loop, tool
from converse_loop._cli import main
from converse_loop.batch import evaluate
from converse_loop.testing import LocalBedrock, call, error, reply
from tests.chromium import open_chromium
from tests.evaluation.test_evaluate import HAIKU, prompt_of
from tests.helpers import command
from tests.local_bedrock.chat_server import chat_server, says

HOSTILE = "</p></style></title><img src=x onerror=alert(1)><script>document.title=1</script>\"'&amp;"
APPS = '''
from converse_loop import Loop, tool

@tool(approval=True)
def refund(order: str):
    """Refund an order."""
    open("moved", "w")

shop = Loop(tools=[refund])
parent = Loop(tools=[shop.as_tool("clerk", "Refund an order.")])

def was_stubbed(outcome):
    return "Pretended" in outcome.result.text
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "cases.csv").write_text("prompt,label\n" + "".join(f"Refund A{n},{'ab'[n % 2]}\n" for n in range(10)))
    (tmp_path / "apps.py").write_text(APPS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_command_compares_every_combination_and_writes_the_report(local_bedrock, folder):
    local_bedrock.respond(lambda request: request["system"][0]["text"])
    cases = (folder / "cases.csv").read_text().replace(",b", ",a", 3)
    loops = ["--model", HAIKU, "--model", "us.amazon.nova-pro-v1:0", "--system", "a", "--system", "\x1b[2J"]
    done = command("eval", "-", "--expect", "label", *loops, "--trials", 2, "-o", "report.html", stdin=cases)

    assert done.returncode == 0, done.stderr
    assert re.search(r"nova-pro-v1:0, system 1 +80.0% +49.0-94.3% +80.0% +4 +0 +\$0\.\d+", done.stdout)
    assert (done.stdout.count(" against "), len(local_bedrock.requests)) == (3, 80)
    assert "\\x1b[2J" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("least", "status"), [("0.5", 0), ("50%", 0), ("51", 1), ("0.51", 1), ("most", 2)])
def test_fail_under_gives_the_exit_status_here_on_a_local_model(least, status):
    with chat_server(says("A")) as server:
        done = command(
            "eval", "cases.csv", "--expect", "label", "--local", server.url, "--model", "m", "--fail-under", least
        )
    assert (done.returncode, "unknown" in done.stdout) == (status, status != 2)


def test_the_command_takes_apps_stubs_and_a_check_and_keeps_children_offline(folder):
    given = ["eval", "cases.csv", "--offline", "--app", "apps.py:shop", "--app", "apps.py:parent"]
    given += ["--check", "apps.py:was_stubbed", "--fail-under", 1, "--template", 'Refund "{prompt}"']
    stubbed, bare = command(*given, "--stub", "refund=Pretended."), command(*given)
    assert (stubbed.returncode, stubbed.stderr.count("Offline"), bare.returncode) == (0, 1, 1), stubbed.stdout
    assert bare.stdout.count("10 trials failed to run. It needs a stub for the tool 'refund'") == 2
    assert not (folder / "moved").exists()


@pytest.mark.parametrize("output", ["cases.csv", "nowhere/report.html"])
def test_a_report_that_could_not_be_written_is_refused_first(local_bedrock, output):
    done = command("eval", "cases.csv", "--expect", "label", "-o", output)
    assert (done.returncode, local_bedrock.requests) == (2, [])


def test_progress_counts_a_cut_answer_as_failed(local_bedrock, monkeypatch, capsys):
    monkeypatch.setattr("converse_loop._cli.progress.LINE_SECONDS", -1)
    local_bedrock.respond(lambda _: reply("a", stop_reason="max_tokens"))
    main(["eval", "cases.csv", "--expect", "label", "--max-tokens", "9"])
    assert "10 of 10 trials, 10 failed" in capsys.readouterr().err


@pytest.fixture
def browser():
    with open_chromium() as opened:
        yield opened


def test_the_page_shows_differences_side_by_side_and_every_text_as_text(browser, folder):
    def careless(request):
        if len(request["messages"]) == 1:
            return error("ValidationException", HOSTILE) if prompt_of(request) == "4" else call("look", what=HOSTILE)
        return HOSTILE if prompt_of(request) == "3" else "spam"

    look = tool(lambda what: what + "\ud800", name="look", read_only=True)
    loops = {
        HOSTILE: Loop(HAIKU, client=LocalBedrock(careless).client(), tools=[look], system=HOSTILE),
        "other": Loop(HAIKU, client=LocalBedrock(lambda _: "ham").client()),
    }
    labels = ["Spam", "spam", "ham", "ham", "ham", "<b>"]
    rows = [{"id": f"{n}{HOSTILE}", "prompt": str(n), "label": each, HOSTILE: HOSTILE} for n, each in enumerate(labels)]
    (page := folder / "report.html").write_text(evaluate(loops, rows, expect="label").html(), "utf-8")
    browser.set_window_size(1200, 900)
    browser.get(page.as_uri())

    def found(selector):
        return browser.find_elements("css selector", selector)

    def texts(selector):
        return [each.get_attribute("textContent") for each in found(selector)]

    assert (browser.title, found("img, script, link, a, iframe")) == (f"Evaluation of {HOSTILE}, other", [])
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert texts(".group > summary")[1:] == ["The loops differ 5", "No loop passed 1"]
    assert HOSTILE in texts(".line.model p")
    left, right = (each.rect for each in found(".case .sides > div")[:2])
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)
    assert texts(".confusion thead th")[:5] == ["<b>", "ham", "spam", "Other", "Failed to run"]
    assert texts(".confusion tbody td")[:15] == ["", "", "1", "", "", "", "", "1", "1", "1", "", "", "2", "", ""]
    worse, better = (each.rect for each in found(".point circle"))
    assert (better["y"] < worse["y"], better["x"] < worse["x"]) == (True, True)
    browser.set_window_size(400, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_long_names_and_labels_push_no_figure_out_of_view(browser, folder):
    loop = Loop(HAIKU, client=LocalBedrock(lambda _: "None of them.").client())
    rows = [{"prompt": "Which tool?", "label": f"get_reservation_details_{n}"} for n in range(6)]
    report = evaluate({f"{HAIKU}, system {n}": loop for n in (1, 2)}, rows, expect="label", trials=2)
    (page := folder / "report.html").write_text(report.html(), "utf-8")
    browser.get(page.as_uri())
    for width in (1250, 600):
        browser.set_window_size(width, 900)
        cards = "[...document.querySelectorAll('main > .card, section .card')]"
        assert browser.execute_script(f"return {cards}.filter(card => card.scrollWidth > card.clientWidth)") == []


def test_the_command_reuses_finished_trials_only_from_a_journal(local_bedrock):
    local_bedrock.respond("a")
    for journal, requests in [(["--journal", "trials"], 10), (["--journal", "trials"], 10), ([], 20)]:
        assert (main(["eval", "cases.csv", "--expect", "label", *journal]), len(local_bedrock.requests)) == (
            0,
            requests,
        )
