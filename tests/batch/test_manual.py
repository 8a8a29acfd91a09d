"""The commands of docs/batch.md do what the page says, one after the other."""

import csv
import re
import shlex
from pathlib import Path

import openpyxl

from converse_loop.testing import call, reply
from tests.batch.kit import PDF, workbook
from tests.batch.shop import prompt_of
from tests.helpers import ROOT, command

PAGE = (ROOT / "docs" / "batch.md").read_text(encoding="utf-8")


def model(request):
    first = request["messages"][0]["content"][0]
    if "document" in first:
        name = first["document"]["name"]
        if name == "long" and "opus" not in request["modelId"]:
            return reply('{"supplier": ', stop_reason="max_tokens")
        fields = {"supplier": name, "total": 12.5}
        return call("final_answer", **fields) if "toolConfig" in request else f'{{"supplier": "{name}", "total": 12.5}}'
    if "toolConfig" in request:
        return "Mailed." if len(request["messages"]) > 1 else call("send_mail", text=prompt_of(request))
    return "billing" if "charged" in prompt_of(request) else "delivery"


def columns(name, *wanted):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return [tuple(row[column] for column in wanted) for row in csv.DictReader(file)]


def test_the_tasks(bedrock, tmp_path):
    lines = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.S | re.M)).splitlines()
    classify, extract, retry, trial, go_on, progress, transcript = (shlex.split(line)[1:] for line in lines)
    Path("app.py").write_text(re.search(r"^```python\n(.*?)^```", PAGE, re.S | re.M)[1])
    bedrock.respond(model)

    def run(arguments, status=0):
        ran = command(*arguments, cwd=tmp_path)
        assert ran.returncode == status, ran.stderr
        return ran.stdout + ran.stderr

    workbook("tickets.xlsx", Tickets=[["No", "Subject", "Body"], [1, "Bill", "I was charged twice"], [2, "Late", ""]])
    run(classify)
    assert [row[:5] for row in openpyxl.load_workbook("labelled.xlsx").active.values] == [
        ("No", "Subject", "Body", "text", "status"),
        (1, "Bill", "I was charged twice", "billing", "done"),
        (2, "Late", None, "delivery", "done"),
    ]

    Path("invoices").mkdir()
    for name in ("acme", "long"):
        Path("invoices", f"{name}.pdf").write_bytes(PDF)
    run(extract, status=3)
    assert columns("invoices.csv", "file", "supplier", "total") == [("acme.pdf", "acme", "12.5"), ("long.pdf", "", "")]

    names = ["ann", "bo", "cy", "di", "ed"]
    Path("customers.csv").write_text("email,name\n" + "".join(f"{name}@example.com,{name}\n" for name in names))
    mails = run(trial) + run(go_on[:-1], status=2) + run(go_on)
    assert sorted(re.findall(r"To (\w+)@example.com: Send a mail to (\w+)", mails)) == list(
        zip(names, ["thnak"] * 3 + ["thank"] * 2, strict=True)
    )
    assert "@example.com" not in str(bedrock.requests)

    before = len(bedrock.requests)
    run(retry)
    assert [(name, "opus" in used) for name, used in columns("invoices.csv", "supplier", "model")] == [
        ("acme", False),
        ("long", True),
    ]
    assert len(bedrock.requests) == before + 1

    assert "5 of 5 rows: 5 done" in run(progress)
    assert "user: Send a mail to thnak ann." in run(transcript)
