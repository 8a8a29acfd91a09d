import json
import os
from pathlib import Path

import pytest
import xlsxwriter

from tests.batch.shop import APP

BATCH = ("batch", "in.jsonl", "-o", "out.jsonl", *APP, "--journal", "out.jsonl.journal")
PDF, PNG = b"%PDF-1.4 /Type /Page\n", b"\x89PNG\r\n\x1a\n"
HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
needs_signals = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def write_rows(prompts):
    """Write in.jsonl, from a dict of id to prompt or from a list of prompts."""
    named = isinstance(prompts, dict)
    rows = [{"id": key, "prompt": prompts[key]} if named else {"prompt": key} for key in prompts]
    Path("in.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def refunds(count):
    return {f"o{number:03}": f"refund o{number:03}" for number in range(count)}


def output(name="out.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def answers():
    return [(row["id"], row["text"]) for row in output()]


def workbook(path, **sheets):
    """Every string is written as text."""
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False, "default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
