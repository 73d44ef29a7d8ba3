"""What CSV files and worksheets share: a header somewhere near the top, and rows below it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from misstep.reading import limits
from misstep.reading.columns import Request, locate, missing, plain, require

Line = tuple[str, Sequence[object]]
"""Where a row is, in words, and its cells."""


@dataclass(frozen=True, slots=True)
class Header:
    place: str
    names: list[str]
    above: int
    """How many rows with content come before it."""
    lacks: int
    """How many of the required columns it does not have."""

    @property
    def width(self) -> int:
        return max((at + 1 for at, name in enumerate(self.names) if name.strip()), default=0)

    @property
    def rank(self) -> tuple[int, int]:
        """Lowest for the likeliest header."""
        return self.lacks, -self.width


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if not all(map(is_blank, line[1])))


def find_header(lines: Iterable[Line], request: Request) -> Header:
    """The first row that names every required column, or else the one that comes nearest."""
    candidates = []
    for above, (place, cells) in enumerate(islice(filled(lines), limits.HEADER_ROWS)):
        names = ["" if cell is None else str(cell) for cell in cells]
        candidates.append(Header(place, names, above, len(missing(names, request.columns))))
        if not candidates[-1].lacks:
            break
    empty = Header("row 1", [], 0, len(request.columns))
    return min(candidates, key=lambda header: header.rank, default=empty)


def positions(header: Header, request: Request) -> dict[str, int]:
    where = f"{request.name}, {header.place}"
    require(header.names, request.columns, where)
    if header.above:
        request.warnings.append(f"{where}: taken as the header. The rows above it are left out.")
    return locate(header.names, request.columns, where)


def body(lines: Iterable[Line], header: Header) -> Iterator[Line]:
    """The rows below the header, less the copies of it that joining two files leaves."""
    first, *others = map(plain, header.names[: header.width])
    for place, cells in islice(filled(lines), header.above + 1, None):
        texts = (plain(str(cell or "")) for cell in cells[: header.width])
        if next(texts) != first or list(texts) != others:
            yield place, cells
