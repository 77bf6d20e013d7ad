"""Renders blocks as HTML that needs no other file, as its styles and images are embedded.

Text from the user's data is escaped, so that it cannot become markup.
"""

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
    Segment,
    Span,
    Table,
)

# Every rule is scoped to our own class, so that a page inside a notebook restyles nothing else.
STYLE_SHEET = (
    "\n"
    ".cellclaims { font: 16px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff; "
    "max-width: 60rem;\n"
    "  margin: auto; padding: .5rem 1rem; overflow-wrap: anywhere; }\n"
    ".cellclaims h1 { font-size: 1.5rem; margin: .5rem 0; }\n"
    ".cellclaims h2 { font-size: 1.2rem; margin: 1.3rem 0 .3rem; }\n"
    ".cellclaims h3 { font-size: 1rem; margin: 1rem 0 .3rem; }\n"
    ".cellclaims p { margin: .5rem 0; }\n"
    ".cellclaims a { color: #0060a0; }\n"
    ".cellclaims .bar { display: flex; height: 1.3rem; margin: 2px 0; font-size: .8rem; "
    "line-height: 1.3rem; }\n"
    ".cellclaims .bar small { flex: 0 0 5rem; font-size: inherit; color: #555; }\n"
    ".cellclaims .bar + p { margin-top: .9rem; }\n"
    ".cellclaims .bar span { overflow: hidden; text-align: center; white-space: nowrap; "
    "box-shadow: inset -1px 0 #fff; }\n"
    ".cellclaims .key { font-size: .85rem; display: flex; flex-wrap: wrap; gap: .1rem 1rem; }\n"
    ".cellclaims .key i { display: inline-block; width: 1.2em; height: .9em; "
    "margin-right: .3em; }\n"
    ".cellclaims .caution { border-left: 4px solid #E69F00; background: #fff7e6; "
    "padding: .3rem .6rem; }\n"
    ".cellclaims .wide { overflow-x: auto; }\n"
    ".cellclaims table { border-collapse: collapse; font-size: .9rem; margin: .5rem 0; "
    "overflow-wrap: normal; }\n"
    ".cellclaims th, .cellclaims td { border-bottom: 1px solid #ddd; padding: .2rem .6rem; "
    "text-align: left; }\n"
    ".cellclaims pre { background: #f4f4f4; padding: .5rem; }\n"
    ".cellclaims img { max-width: 100%; }\n"
    ".cellclaims .panels { display: grid; "
    "grid-template-columns: repeat(auto-fill, minmax(15rem, 1fr)); }\n"
)
STRIPES = "background-image: repeating-linear-gradient(135deg, #fff8 0 3px, #fff0 3px 7px)"
NARROWEST_WITH_TEXT = 0.08  # as a fraction of a bar; a narrower segment has only a tooltip


def render_html_page(title: str, page: Page, svgs: Mapping[str, str]) -> str:
    """Renders a page as a whole HTML document. `svgs` holds each image's SVG by its name."""
    head = (
        '<meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title>"
    )
    body = render_html_fragment(page, svgs)
    return f'<!doctype html>\n<html lang="en">\n<head>{head}</head>\n<body>{body}</body>\n</html>\n'


def render_html_fragment(page: Page, svgs: Mapping[str, str]) -> str:
    """Renders a page as one `<div>`, as a notebook needs it.

    `svgs` holds each image's SVG by its name. An image that is not among them is left out.
    """
    elements = [_render_block(block, svgs) for block in page]
    body = "\n".join(element for element in elements if element)
    return f'<div class="cellclaims"><style>{STYLE_SHEET}</style>\n{body}\n</div>'


def _render_block(block: Block, svgs: Mapping[str, str]) -> str:  # noqa: C901 (one case a block)
    match block:
        case Heading(text, level):
            return f"<h{level}>{escape(text)}</h{level}>"
        case Paragraph(spans):
            return f"<p>{_render_line(spans)}</p>"
        case Caution(text):
            return f'<p class="caution"><strong>Caution:</strong> {escape(text)}</p>'
        case Bullets(lines):
            items = "".join(f"<li>{_render_line(line)}</li>" for line in lines)
            return f"<ul>{items}</ul>"
        case Table(header, rows):
            head = _render_row(header, tag="th")
            body = "".join(_render_row(row, tag="td") for row in rows)
            return f'<div class="wide"><table>{head}{body}</table></div>'
        case Code(text):
            return f'<pre class="wide">{escape(text)}</pre>'
        case Bar():
            return _render_bar(block)
        case Legend():
            return _render_legend(block)
        case Image():
            return _render_image(block, svgs)


def _render_line(spans: Line) -> str:
    return "".join(_render_span(span) for span in spans)


def _render_span(span: Span) -> str:
    match span:
        case Bold(text):
            return f"<strong>{escape(text)}</strong>"
        case Link(text, target):
            return f'<a href="{escape(target)}">{escape(text)}</a>'
        case _:
            return escape(span)


def _render_row(values: Sequence[object], tag: str) -> str:
    entries = "".join(f"<{tag}>{escape(str(value))}</{tag}>" for value in values)
    return f"<tr>{entries}</tr>"


def _render_bar(bar: Bar) -> str:
    title = f"<small>{escape(bar.title)}</small>" if bar.title else ""
    segments = "".join(_render_segment(segment) for segment in bar.segments)

    # A screen reader says this instead.
    alt_text = ", ".join(f"{PARTS[segment.part].label} {segment.text}" for segment in bar.segments)
    return f'<div class="bar" role="img" aria-label="{alt_text}">{title}{segments}</div>'


def _render_segment(segment: Segment) -> str:
    style = PARTS[segment.part]
    css = (
        f"flex: {segment.width:.4f} 0 0; color: {style.text_colour}; "
        f"background-color: {style.colour}"
    )
    if segment.is_unsure:
        css += f"; {STRIPES}"

    text = segment.text if segment.width >= NARROWEST_WITH_TEXT else ""
    return f'<span style="{css}" title="{style.label}: {segment.text}">{text}</span>'


def _render_legend(legend: Legend) -> str:
    items = ""
    for part in legend.parts:
        style = PARTS[part]
        items += f'<span><i style="background-color: {style.colour}"></i>{style.label}</span>'
    if legend.has_unsure:
        items += f'<span><i style="background-color: #777; {STRIPES}"></i>unsure</span>'
    return f'<p class="key">{items}</p>'


def _render_image(image: Image, svgs: Mapping[str, str]) -> str:
    """Embeds an image, or its panels if it has any. Panels have no title, so they get a heading."""
    names = image.panels or [image.name]
    tags = "".join(_embed_svg(svgs[name], alt_text=image.title) for name in names if name in svgs)
    if not tags:
        return ""
    if image.panels:
        return f'<h3>{escape(image.title)}</h3><div class="panels">{tags}</div>'
    return f'<div class="wide">{tags}</div>'


def _embed_svg(svg: str, alt_text: str) -> str:
    encoded = base64.b64encode(svg.encode()).decode()
    return f'<img alt="{escape(alt_text)}" src="data:image/svg+xml;base64,{encoded}">'
