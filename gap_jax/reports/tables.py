"""Tables as CSV, Markdown and LaTeX. Whatever is in a cell stays text."""

import csv
import dataclasses
import io
import re
from typing import Any

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}


def to_csv(rows: list[dict[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run these as formulas."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    writer = csv.writer(buffer := io.StringIO())
    writer.writerows([list(rows[0]), *([inert(value) for value in row.values()] for row in rows)])
    return buffer.getvalue()


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        def line(cells: list[str]) -> str:
            return "| " + " | ".join(re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(c.split())) for c in cells) + " |"

        lines = [line(self.header), "|" + "---|" * len(self.header), *map(line, self.rows)]
        return "\n".join([f"## {self.title}", "", self.caption, "", *lines, ""])

    def latex(self) -> str:
        def escape(text: str) -> str:
            return re.sub(
                r"[\\~^<>&%$#_{}]", lambda found: LATEX.get(found[0], "\\" + found[0]), " ".join(text.split())
            )

        def line(cells: list[str]) -> str:
            # The braces keep a cell that begins with [ or * from being read as an option of the line break before it.
            return "{}" * cells[0].startswith(("[", "*")) + " & ".join(map(escape, cells)) + r" \\"

        body = [r"\toprule", line(self.header), r"\midrule", *map(line, self.rows), r"\bottomrule"]
        tabular = [rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", *body, r"\end{tabular}"]
        caption = rf"\caption{{{escape(self.title)}. {escape(self.caption)}}}"
        return "\n".join([r"\begin{table}", r"\centering", caption, *tabular, r"\end{table}", ""])
