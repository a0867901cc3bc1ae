"""Results on standard output, where users' text stays text."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cmlmi_spark.spreadsheet import write_csv

if TYPE_CHECKING:
    from cmlmi_spark.workspace.versions import Version, Workspace

COUNTS = ("added", "changed", "removed", "unchanged", "skipped", "extracted")


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    write_csv(sys.stdout, header, rows)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Aligned columns that are never cut short, whatever the terminal's width."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_rows(output_format: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    if output_format == "jsonl":
        for row in rows:
            print_json(dict(zip(header, row, strict=True)))
    else:
        (print_csv if output_format == "csv" else print_table)(header, rows)


def print_questions(
    columns: Sequence[str],
    questions: Sequence[Mapping[str, Any]],
    workspace: "Workspace",
    output_format: str,
) -> None:
    """With each `image`'s id and title, if it has a record. `correct` reads the answers back."""
    from cmlmi_spark.workspace.records import Records

    records = Records.open(workspace.folder, workspace.current().records)
    found = records.of([it["image"] for it in questions])
    shown = ["image", *(["id", "title"] if records.layers else []), *columns, "answer"]
    rows = []
    for question in questions:
        record = found.get(question["image"], {})
        facts = {**question, "id": record.get("id"), "title": records.title_of(record)}
        rows.append([facts.get(it) for it in shown])
    print_rows(output_format, shown, rows)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}"
    # A file name may hold a line break, or an escape that the terminal would obey.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def print_summary(version: "Version", as_json: bool, **more: int) -> None:
    if as_json:
        print_json({"version": version.number, **version.summary, **more})
    else:
        print(f"Version {version.number}: {describe_version(version)}")


def describe_version(version: "Version") -> str:
    summary = version.summary
    if "restored" in summary:
        return f"back to version {summary['restored']}"
    if all(name in summary for name in COUNTS):
        counts = [f"{summary[name]:,} {name}" for name in COUNTS]
        if "records" in summary:
            counts.append(f"{summary['records']:,} records updated")
        return ", ".join(counts)
    return ", ".join(
        f"{name} {value:.3f}" if isinstance(value, float) else f"{name} {value}"
        for name, value in summary.items()
        if isinstance(value, str | int | float)
    )
