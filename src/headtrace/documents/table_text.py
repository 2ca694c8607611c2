"""Write a table as lines with `|` between the cells, which `text/table_rows.py` reads as rows."""

import re
from collections.abc import Sequence

_LONGEST_REPEATED = 200  # characters
MOST_COLUMNS = 64  # that one cell spans; Word's tables have no more
_MOST_CELLS = 5_000_000
_FIGURE = re.compile(r"(?!(?:19|20)\d\d$)\W{0,2}\d")


def repeated(text: str) -> str:
    """What a merged cell puts in its further rows and columns, so that each row can be read alone."""
    return text if len(text) <= _LONGEST_REPEATED else ""


def _cell_text(text: str) -> str:
    """One line, in which a `|` does not end the cell."""
    return " ".join(text.split()).replace("|", "\\|")


def table_text(rows: Sequence[Sequence[str]]) -> str:
    """Empty rows and columns are dropped. A title above the header, or a lone column, becomes paragraphs."""
    filled = [row for row in rows if any(cell.strip() for cell in row)]
    titles = next((at for at, row in enumerate(filled) if not is_title(row)), len(filled))
    # Only where it is sure to be a title: a header may leave its corner empty above a column of names.
    if titles == 1 and len(filled) > 1 and not filled[0][0].strip() and filled[1][0].strip():
        titles = 0
    paragraphs = [next(filter(str.strip, row)).strip() for row in filled[:titles]]
    if body := filled[titles:]:
        columns = sorted({at for row in body for at, cell in enumerate(row) if cell.strip()})
        if len(body) * len(columns) > _MOST_CELLS:
            raise ValueError(f"a table has more than {_MOST_CELLS:,} cells")
        grid = [[_cell_text(row[at]) if at < len(row) else "" for at in columns] for row in body]
        # The further line end keeps it from running into a table that follows.
        paragraphs.append("".join(f"| {' | '.join(row)} |\n" for row in _with_one_header(grid)))
    return "\n\n".join(paragraphs)


def is_title(row: Sequence[str]) -> bool:
    """Whether it says one thing, perhaps in a cell that is merged across the table."""
    return len({cell for cell in row if cell.strip()}) == 1


def has_figures(row: Sequence[str]) -> bool:
    """Whether it holds a number, an amount or a date. A header's "Q1" and "2024" are none."""
    return any(map(_FIGURE.match, row))


def _with_one_header(grid: list[list[str]]) -> list[list[str]]:
    """Join a header of two rows, such as a year above its quarters."""
    if len(grid) < 3 or has_figures(grid[1]):
        return grid
    has_merged_corner = grid[1][0] in ("", grid[0][0])
    if not (has_merged_corner or (all(grid[1]) and has_figures(grid[2]))):
        return grid
    above = grid[0][:1]
    for cell in grid[0][1:]:
        above.append(cell or above[-1])
    if len(set(above)) == len(above):
        return grid
    header = [" ".join(dict.fromkeys(pair)).strip() for pair in zip(above, grid[1], strict=True)]
    return [header, *grid[2:]]
