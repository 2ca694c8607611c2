"""The characters that a reader sees on a page of a PDF, and their places. PDFium draws and measures them."""

import ctypes
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium
import regex
from pypdfium2 import PdfMatrix

from headtrace.documents.pdf.pieces import WIDE_GAP, Page, Piece, rows_of
from headtrace.documents.runs import LEFT_OUT, finished, in_font, is_private_symbol, shifted

_Box = tuple[float, float, float, float]  # left, bottom, right and top, as the file counts them
_MOST_PIXELS = 1000  # along a page's longer side
_FAINT = 8  # of 255 shades of grey
_LEFTWARD = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LINE_END_HYPHEN = 2  # PDFium's own code


class _Type(NamedTuple):
    """What the characters of one text object share."""

    degrees: int
    size: float
    baseline: float  # once the page is turned so that they are upright
    font: str
    is_drawn: bool


class _Glyph(NamedTuple):
    text: str
    box: _Box
    type: _Type
    is_spaced: bool  # whether a space comes before it


def read_page(file: Any, number: int) -> Page:
    """Filled-in forms are read. Text that is struck, or that leaves no mark on the page, is not."""
    with closing(file[number]) as page:
        marks, has_fields = _annotations(page)
        if has_fields:
            pdfium.FPDFPage_Flatten(page, pdfium.FLAT_NORMALDISPLAY)
    with closing(file[number]) as page:
        page.set_rotation(0)
        rules, has_picture = _drawings(page)
        glyphs, bounds = list(_visible(list(_glyphs(page, has_picture)), page)), page.get_bbox()
    if not glyphs:
        return Page([], 0, [])
    degrees = Counter(glyph.type.degrees for glyph in glyphs).most_common(1)[0][0]
    ways = groupby(glyphs, key=lambda glyph: abs((glyph.type.degrees - degrees + 180) % 360 - 180) < 5)
    parts = [(is_upright, list(group)) for is_upright, group in ways]
    upright = [glyph for is_upright, group in parts if is_upright for glyph in group]
    slanted = [text for is_upright, group in parts if not is_upright and (text := _as_stored(group))]
    turn = PdfMatrix().rotate(degrees)
    _, bottom, _, top = turn.on_rect(*bounds)
    if degrees:
        upright = [glyph._replace(box=turn.on_rect(*glyph.box)) for glyph in upright]
    steps = sum(
        abs(one.box[0] - other.box[0]) < 0.1 < one.box[1] - other.box[1] for one, other in pairwise(upright)
    )
    if (
        steps > len(upright) / 2 and not _as_stored(upright).isascii()
    ):  # Japanese or Chinese, written downward
        return Page([[Piece(_as_stored(upright), 0, 0, (top - bottom) / 2, 1, 0)]], top - bottom, slanted)
    pieces = list(_pieces(upright, [turn.on_rect(*rule) for rule in rules + marks], top))
    text = "".join(piece.text for piece in pieces)
    if len(_LEFTWARD.findall(text)) > len(text) / 3:  # in a mirror, its columns come in the usual order
        pieces = [piece._replace(left=-piece.right, right=-piece.left) for piece in pieces]
    return Page(rows_of(pieces), top - bottom, slanted)


def _annotations(page: Any) -> tuple[list[_Box], bool]:
    """The lines with which a reviewer has struck text, and whether anything was typed onto the page."""
    marks, has_fields, corners = [], False, pdfium.FS_QUADPOINTSF()
    for at in range(pdfium.FPDFPage_GetAnnotCount(page)):
        kind = pdfium.FPDFAnnot_GetSubtype(note := pdfium.FPDFPage_GetAnnot(page, at))
        has_fields |= kind in (pdfium.FPDF_ANNOT_WIDGET, pdfium.FPDF_ANNOT_FREETEXT)
        for part in range(
            pdfium.FPDFAnnot_CountAttachmentPoints(note) * (kind == pdfium.FPDF_ANNOT_STRIKEOUT)
        ):
            pdfium.FPDFAnnot_GetAttachmentPoints(note, part, corners)
            across, heights = (corners.x1, corners.x2, corners.x3), (corners.y1, corners.y2, corners.y3)
            middle = 0.55 * min(heights) + 0.45 * max(heights)
            marks.append((min(across), middle, max(across), middle))
        pdfium.FPDFPage_CloseAnnot(note)
    return marks, has_fields


def _drawings(page: Any) -> tuple[list[_Box], bool]:
    """The page's thin lines, and whether it has a picture."""
    rules, has_picture = [], False
    for drawn in page.get_objects([pdfium.FPDF_PAGEOBJ_PATH, pdfium.FPDF_PAGEOBJ_IMAGE]):
        if drawn.type == pdfium.FPDF_PAGEOBJ_IMAGE:
            has_picture = True
        elif pdfium.FPDFPath_CountSegments(drawn) <= 6:
            box = drawn.get_bounds()
            while drawn := drawn.container:
                box = drawn.get_matrix().on_rect(*box)
            rules.append(box)
    return rules, has_picture


def _glyphs(page: Any, has_picture: bool) -> Iterator[_Glyph]:
    with closing(page.get_textpage()) as opened:
        text, box, types, gap, right = opened.raw, pdfium.FS_RECTF(), dict[int, _Type](), "", 0.0
        for at in range(opened.count_chars()):
            code = pdfium.FPDFText_GetUnicode(text, at)
            letter = "-" if code == _LINE_END_HYPHEN else chr(min(code, 0x10FFFF))
            if not (owner := pdfium.FPDFText_GetTextObject(text, at)) or pdfium.FPDFText_IsGenerated(
                text, at
            ):
                gap = letter
                continue
            if (own := types.get(key := ctypes.addressof(owner.contents))) is None:
                own = types[key] = _type(text, at, owner, has_picture)
            # TeX's bitmap fonts have no name and no table of letters, but their codes are the usual ones.
            if not code or (own.font and pdfium.FPDFText_HasUnicodeMapError(text, at)):
                letter = "\ufffd"
            elif is_private_symbol(letter):
                letter = in_font(letter, own.font)
            pdfium.FPDFText_GetLooseCharBox(text, at, box)
            # PDFium puts a line end beside a raised character, whether or not a space stands there.
            is_spaced = gap == " " or (gap != "" and abs(box.left - right) > 0.15 * own.size)
            gap, right = "", box.right
            yield _Glyph(letter, (box.left, box.bottom, right, box.top), own, is_spaced)


def _type(text: Any, at: int, owner: Any, has_picture: bool) -> _Type:
    matrix, x, y, name = (
        pdfium.FS_MATRIX(),
        ctypes.c_double(),
        ctypes.c_double(),
        ctypes.create_string_buffer(128),
    )
    pdfium.FPDFText_GetMatrix(text, at, matrix)
    pdfium.FPDFText_GetCharOrigin(text, at, x, y)
    pdfium.FPDFText_GetFontInfo(text, at, name, len(name), None)
    size = pdfium.FPDFText_GetFontSize(text, at)
    angle = math.atan2(matrix.b * size, matrix.a * size)
    degrees = round(math.degrees(angle) / 5) * 5 % 360  # the lines of a scan are never quite level
    upward = (-math.sin(math.radians(degrees)), math.cos(math.radians(degrees)))
    # The text of a scan lies unseen over its picture, and a font that this computer lacks draws nothing.
    is_scanned = (
        has_picture and pdfium.FPDFTextObj_GetTextRenderMode(owner) == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE
    )
    is_latin = pdfium.FPDFText_GetUnicode(text, at) < 0x250
    return _Type(
        degrees,
        abs(size * (matrix.c * upward[0] + matrix.d * upward[1])) or 1,
        x.value * upward[0] + y.value * upward[1],
        name.value.decode(errors="replace").rpartition("+")[2],
        not is_scanned
        and (is_latin or bool(pdfium.FPDFFont_GetIsEmbedded(pdfium.FPDFTextObj_GetFont(owner)))),
    )


def _visible(glyphs: list[_Glyph], page: Any) -> Iterator[_Glyph]:
    """Drawing the page shows at once what is white on white, covered, cut off or on a hidden layer."""
    left, bottom, right, top = page.get_bbox()
    if not glyphs or right <= left or top <= bottom:
        return
    scale = _MOST_PIXELS / max(right - left, top - bottom)
    with closing(page.render(scale, grayscale=True, draw_annots=False, may_draw_forms=False)) as picture:
        pixels = picture.to_numpy().copy()
    for word in _words(glyphs):
        own, (lefts, bottoms, rights, tops) = word[0].type, zip(*(glyph.box for glyph in word), strict=True)
        low, high = min(bottoms), max(tops)
        if not own.degrees and any(glyph.text.isalnum() for glyph in word):  # keep clear of the next lines
            low, high = own.baseline - 0.05 * own.size, own.baseline + 0.75 * own.size
        down = slice(max(0, int((top - high) * scale)), max(0, int((top - low) * scale) + 1))
        start, end = (min(lefts) - left) * scale, (max(rights) - left) * scale
        inset = 2 if end - start > 12 else 0  # pixels, to keep clear of the next words
        across = slice(max(0, int(start) + inset), max(0, int(end) + 1 - inset))
        patch = pixels[down, across]
        is_seen = patch.size and (
            not own.is_drawn or word[0].text.isspace() or patch.max() - patch.min() > _FAINT
        )
        yield from word if is_seen else (glyph._replace(text=LEFT_OUT) for glyph in word)


def _words(glyphs: list[_Glyph]) -> Iterator[list[_Glyph]]:
    word = [glyphs[0]]
    for last, glyph in pairwise(glyphs):
        is_spaced = glyph.is_spaced or glyph.text.isspace() or last.text.isspace()
        if (
            is_spaced
            or glyph.type.degrees != last.type.degrees
            or abs(glyph.type.baseline - last.type.baseline) > 1
        ):
            yield word
            word = []
        word.append(glyph)
    yield word


def _pieces(glyphs: list[_Glyph], rules: list[_Box], top: float) -> Iterator[Piece]:
    runs = list(_runs(glyphs))
    ends, by_height = defaultdict[int, list[float]](list), defaultdict[int, list[_Box]](list)
    for own, run in runs:
        ends[round(own.baseline)] += [run[0].box[0], run[-1].box[2]]
    for rule in rules:
        by_height[round((rule[1] + rule[3]) / 2)].append(rule)
    extents = {baseline: (min(own), max(own)) for baseline, own in ends.items()}
    for order, (own, run) in enumerate(runs):
        # A line that goes on far beyond the words belongs to a chart or a table.
        first, last = extents[round(own.baseline)]
        heights = range(
            round(own.baseline + 0.18 * own.size), round(own.baseline + 0.45 * min(own.size, 99)) + 1
        )
        strokes = [
            (left, right)
            for height in heights
            for left, low, right, high in by_height.get(height, ())
            if high - low < 0.35 * own.size and first - 2 * own.size < left and right < last + 2 * own.size
        ]
        if text := _whole_characters(finished("".join(_marked(run, own, strokes)))).strip():
            inked = [glyph.box for glyph in run if not glyph.text.isspace()]
            left, right = min(box[0] for box in inked), max(box[2] for box in inked)
            yield Piece(text, left, right, top - own.baseline, own.size, order)


def _runs(glyphs: list[_Glyph]) -> Iterator[tuple[_Type, list[_Glyph]]]:
    """The characters of each piece, with the largest type among them."""
    run, own, (left, _, right, _) = list[_Glyph](), glyphs[0].type, glyphs[0].box
    for glyph in glyphs:
        size, (start, _, end, _) = max(own.size, glyph.type.size), glyph.box
        is_level = abs(glyph.type.baseline - own.baseline) < 0.6 * size and size < 2.2 * min(
            own.size, glyph.type.size
        )
        if not is_level or max(start - right, left - end) > WIDE_GAP * size:
            yield own, run
            run, own, left, right = [], glyph.type, start, end
        run.append(glyph)
        own, left, right = (
            glyph.type if glyph.type.size > own.size else own,
            min(left, start),
            max(right, end),
        )
    yield own, run


def _marked(run: list[_Glyph], line: _Type, strokes: list[tuple[float, float]]) -> Iterator[str]:
    for glyph in run:
        lift, middle = (glyph.type.baseline - line.baseline) / line.size, (glyph.box[0] + glyph.box[2]) / 2
        yield " " * glyph.is_spaced
        if strokes and not glyph.text.isspace() and any(left < middle < right for left, right in strokes):
            yield LEFT_OUT
        else:
            yield shifted(glyph.text, 1 if lift > 0.2 else -1 if lift < -0.08 else 0)


def _as_stored(glyphs: list[_Glyph]) -> str:
    return _whole_characters(
        finished("".join(" " * glyph.is_spaced + glyph.text for glyph in glyphs))
    ).strip()


def _whole_characters(text: str) -> str:
    """PDFium gives a rare character in two halves, and a font may name only one of them."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
