"""The batch command on each table format. A format's library is imported only for it, as peak memory is measured."""

import csv
import json

from .contenders.ours import make_loop
from .solo_trials import command, scratch
from .trials import timed
from .workload import Job, WrongAnswer, batch_items

OTHER_COLUMNS = {f"column_{n}": f"Some text, of the kind that column {n} holds" for n in range(8)}


def write_table(path, job, count):
    rows = (item | OTHER_COLUMNS for item in batch_items(job, count))
    columns = ["id", "prompt", *OTHER_COLUMNS]
    match path.suffix:
        case ".csv":
            with open(path, "w", newline="") as file:
                writer = csv.DictWriter(file, columns)
                writer.writeheader()
                writer.writerows(rows)
        case ".jsonl":
            with open(path, "w") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        case ".json":
            path.write_text(json.dumps(list(rows)))
        case ".xlsx":
            import xlsxwriter

            with xlsxwriter.Workbook(path, {"constant_memory": True}) as workbook:
                sheet = workbook.add_worksheet()
                sheet.write_row(0, 0, columns)
                for number, row in enumerate(rows, 1):
                    sheet.write_row(number, 0, row.values())
        case ".parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)


def read_table(path):
    match path.suffix:
        case ".csv":
            with open(path, newline="", encoding="utf-8-sig") as file:
                yield from csv.DictReader(file)
        case ".jsonl":
            with open(path) as file:
                yield from map(json.loads, file)
        case ".json":
            yield from json.loads(path.read_text())
        case ".xlsx":
            from python_calamine import CalamineWorkbook

            rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).iter_rows()
            columns = next(rows)
            yield from (dict(zip(columns, row, strict=True)) for row in rows)
        case ".parquet":
            import pyarrow.parquet

            for batch in pyarrow.parquet.ParquetFile(path).iter_batches(1000):
                yield from batch.to_pylist()


def run_table(new_loop, source, job, count):
    """Time `converse-loop batch` on the defaults, with an output of the source's format, and check every row."""
    output = source.with_stem(f"{source.stem}-answers")
    output.unlink(missing_ok=True)
    with timed(job, count) as figures:
        command(new_loop(), "batch", source, "-o", output, "--journal", f"{output}.journal")
    for item, row in zip(batch_items(job, count), read_table(output), strict=True):
        if row["error"] or not (item | OTHER_COLUMNS).items() <= row.items():
            raise WrongAnswer(f"row {item['id']} came out as {row}")
        job.check(row["text"])
    return figures


def measure(suffix, rows):
    """The second run finds every row in the journal, which leaves the cost of reading and writing the tables."""
    job = Job(turns=1)
    with scratch() as folder:
        write_table(folder / f"warm-up.{suffix}", job, 1)
        run_table(make_loop, folder / f"warm-up.{suffix}", job, 1)
        source = folder / f"in.{suffix}"
        write_table(source, job, rows)
        first, again = (run_table(make_loop, source, job, rows) for _ in range(2))
    return {
        "rows_per_s": rows * 1000 / first["wall_ms"],
        "again_rows_per_s": rows * 1000 / again["wall_ms"],
        "cpu_s": first["cpu_ms"] / 1000,
        "again_cpu_s": again["cpu_ms"] / 1000,
    }
