"""Labelled grids of pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

GAP, LINE = 6, 19


@dataclass(frozen=True)
class Cell:
    image: Image.Image | None = None
    label: str = ""


def thumbnail(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)


def draw_sheet(rows: Sequence[Sequence[Cell]], side: int, title: str = "") -> Image.Image:
    """Each picture fits a square with this side, and has its label underneath."""
    pictures = [[cell.image and thumbnail(cell.image, side) for cell in row] for row in rows]
    heights = [max((picture.height for picture in row if picture), default=0) for row in pictures]
    lines = [max(len(cell.label.splitlines()) for cell in row) for row in rows]
    top = GAP + (LINE + GAP) * bool(title)
    width = GAP + (side + GAP) * max(map(len, rows))
    height = top + sum(heights) + LINE * sum(lines) + GAP * len(rows)
    sheet = Image.new("RGB", (width, height), "white")
    _write(sheet, title, GAP, GAP, width - 2 * GAP)
    for row, thumbnails, tall, text in zip(rows, pictures, heights, lines, strict=True):
        for column, (cell, picture) in enumerate(zip(row, thumbnails, strict=True)):
            left = GAP + column * (side + GAP)
            if picture:
                corner = left + (side - picture.width) // 2, top + (tall - picture.height) // 2
                sheet.paste(picture, corner, picture.convert("RGBA"))
            _write(sheet, cell.label, left, top + tall, side)
        top += tall + LINE * text + GAP
    return sheet


def _write(sheet: Image.Image, text: str, left: int, top: int, room: int) -> None:
    font = ImageFont.load_default(14)
    for number, line in enumerate(text.splitlines()):
        while font.getlength(line) > room and len(line) > 4:
            line = line[:-4] + "..."
        place = left + (room - font.getlength(line)) / 2, top + number * LINE + 1
        ImageDraw.Draw(sheet).text(place, line, "black", font)
