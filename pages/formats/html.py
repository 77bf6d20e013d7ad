"""Blocks as one HTML page that needs no other file, and in which users' text stays text."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

from .blocks import (
    PARTS,
    Bar,
    Block,
    Bold,
    Bullets,
    Caution,
    Code,
    Heading,
    Image,
    Legend,
    Line,
    Link,
    Page,
    Paragraph,
    Span,
    Style,
    Table,
)

STYLE = """
.cellclaims { font: 16px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 60rem;
  margin: auto; padding: .5rem 1rem; overflow-wrap: anywhere; }
.cellclaims h1 { font-size: 1.5rem; margin: .5rem 0; }
.cellclaims h2 { font-size: 1.2rem; margin: 1.3rem 0 .3rem; }
.cellclaims h3 { font-size: 1rem; margin: 1rem 0 .3rem; }
.cellclaims p { margin: .5rem 0; }
.cellclaims a { color: #0060a0; }
.cellclaims .bar { display: flex; height: 1.3rem; margin: 2px 0; font-size: .8rem; line-height: 1.3rem; }
.cellclaims .bar small { flex: 0 0 5rem; font-size: inherit; color: #555; }
.cellclaims .bar + p { margin-top: .9rem; }
.cellclaims .bar span { overflow: hidden; text-align: center; white-space: nowrap; box-shadow: inset -1px 0 #fff; }
.cellclaims .key { font-size: .85rem; display: flex; flex-wrap: wrap; gap: .1rem 1rem; }
.cellclaims .key i { display: inline-block; width: 1.2em; height: .9em; margin-right: .3em; }
.cellclaims .caution { border-left: 4px solid #E69F00; background: #fff7e6; padding: .3rem .6rem; }
.cellclaims .wide { overflow-x: auto; }
.cellclaims table { border-collapse: collapse; font-size: .9rem; margin: .5rem 0; overflow-wrap: normal; }
.cellclaims th, .cellclaims td { border-bottom: 1px solid #ddd; padding: .2rem .6rem; text-align: left; }
.cellclaims pre { background: #f4f4f4; padding: .5rem; }
.cellclaims img { max-width: 100%; }
.cellclaims .panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(15rem, 1fr)); }
"""
STRIPES = "background-image: repeating-linear-gradient(135deg, #fff8 0 3px, #fff0 3px 7px)"


def html_page(title: str, page: Page, pictures: Mapping[str, str]) -> str:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    )
    head += f"<title>{escape(title)}</title>"
    body = html_fragment(page, pictures)
    return f'<!doctype html>\n<html lang="en">\n<head>{head}</head>\n<body>{body}</body>\n</html>\n'


def html_fragment(page: Page, pictures: Mapping[str, str]) -> str:
    """`pictures` holds each image's SVG by its name. An image that is not among them is left out."""
    body = "\n".join(filter(None, (_block(block, pictures) for block in page)))
    return f'<div class="cellclaims"><style>{STYLE}</style>\n{body}\n</div>'


def _block(block: Block, pictures: Mapping[str, str]) -> str:  # noqa: C901 (a case for each kind of block)
    match block:
        case Heading(text, level):
            return f"<h{level}>{escape(text)}</h{level}>"
        case Paragraph(spans):
            return f"<p>{_line(spans)}</p>"
        case Caution(text):
            return f'<p class="caution"><strong>Caution:</strong> {escape(text)}</p>'
        case Bullets(lines):
            return f"<ul>{''.join(f'<li>{_line(line)}</li>' for line in lines)}</ul>"
        case Table(header, rows):
            lines = [_row(header, "th"), *(_row(row, "td") for row in rows)]
            return f'<div class="wide"><table>{"".join(lines)}</table></div>'
        case Code(text):
            return f'<pre class="wide">{escape(text)}</pre>'
        case Bar():
            return _bar(block)
        case Legend(parts, has_unsure):
            items = (
                f'<span><i style="{_fill(PARTS[part])}"></i>{PARTS[part].label}</span>'
                for part in parts
            )
            items = [
                *items,
                *(
                    [f'<span><i style="background-color: #777; {STRIPES}"></i>unsure</span>']
                    if has_unsure
                    else []
                ),
            ]
            return f'<p class="key">{"".join(items)}</p>'
        case Image(title, name, panels):
            images = [
                _image(title, pictures[shown]) for shown in panels or [name] if shown in pictures
            ]
            caption = f"<h3>{escape(title)}</h3>" if panels else ""
            return (
                f'{caption}<div class="{"panels" if panels else "wide"}">{"".join(images)}</div>'
                if images
                else ""
            )


def _bar(bar: Bar) -> str:
    spans = []
    for segment in bar.segments:
        style = PARTS[segment.part]
        look = f"flex: {segment.width:.4f} 0 0; color: {style.ink}; {_fill(style)}"
        look += f"; {STRIPES}" if segment.is_unsure else ""
        text = segment.text if segment.width >= 0.08 else ""
        spans.append(f'<span style="{look}" title="{style.label}: {segment.text}">{text}</span>')
    said = ", ".join(f"{PARTS[segment.part].label} {segment.text}" for segment in bar.segments)
    title = f"<small>{escape(bar.title)}</small>" if bar.title else ""
    return f'<div class="bar" role="img" aria-label="{said}">{title}{"".join(spans)}</div>'


def _fill(style: Style) -> str:
    return f"background-color: {style.colour}"


def _image(title: str, svg: str) -> str:
    return f'<img alt="{escape(title)}" src="data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}">'


def _row(cells: Sequence[object], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"


def _line(spans: Line) -> str:
    return "".join(map(_span, spans))


def _span(span: Span) -> str:
    match span:
        case Bold(text):
            return f"<strong>{escape(text)}</strong>"
        case Link(text, target):
            return f'<a href="{escape(target)}">{escape(text)}</a>'
        case _:
            return escape(span)
