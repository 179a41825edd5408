"""Content for viser's markdown, which is MDX: it would run braces in a file name as JavaScript."""

from typing import NamedTuple

from nerfw_ns.rendering.photo_names import printable


class Tile(NamedTuple):
    number: int
    url: str
    caption: str
    tip: str


def text(content: str) -> str:
    """An MDX expression that shows exactly this, whatever it holds."""
    letters = (c if c.isascii() and c.isalnum() else f"\\u{{{ord(c):x}}}" for c in printable(content))
    return '{"' + "".join(letters) + '"}'


def note(content: str) -> str:
    return f'<div style={{{{fontSize: 12, overflowWrap: "anywhere"}}}}>{text(content)}</div>'


def cards(captioned: list[tuple[str | None, str]]) -> str:
    """Thumbnails side by side, each from a data URL if it has one, and a caption."""
    cells = []
    for url, caption in captioned:
        image = "" if url is None else f'<img src="{url}" style={{{{height: 72, maxWidth: "100%"}}}} />'
        cells.append(f'<div style={{{{flex: 1, minWidth: 0, textAlign: "center"}}}}>{image}{note(caption)}</div>')
    return f'<div style={{{{display: "flex", gap: 8, alignItems: "center"}}}}>{"".join(cells)}</div>'


def command(line: str) -> str:
    """One click selects all of it."""
    style = 'fontFamily: "monospace", fontSize: 12, overflowWrap: "anywhere", userSelect: "all", padding: 8'
    return f'<div role="code" style={{{{{style}, background: "#0004"}}}}>{text(line)}</div>'


def tiles(pictures: list[Tile], chosen: int | None, field: str, footer: str) -> str:
    """Pictures to click. The one whose number is `chosen` has a frame.

    viser has no such widget. So a click types the number, whether Shift is down, and the time into the text input
    whose id is `field`, and that input is hidden.
    """
    label = f"label[for='{field}']"
    cells = []
    for number, url, caption, tip in pictures:
        click = (
            f'(event) => {{ const input = document.querySelector("div:has(> div > p > {label}) input"); '
            'Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value")'
            f'.set.call(input, ["{number}", event.shiftKey, Date.now()].join(" ")); '
            'input.dispatchEvent(new Event("input", {bubbles: true})); }'
        )
        style = 'padding: 0, border: 0, background: "none", color: "inherit", fontSize: 11, cursor: "pointer"'
        frame = 'display: "block"' + ', outline: "3px solid #ffd369", outlineOffset: -3' * (number == chosen)
        image = f'<img src="{url}" style={{{{width: "100%", aspectRatio: "4 / 3", objectFit: "cover", {frame}}}}} />'
        button = f'title={text(tip)} aria-pressed="{str(number == chosen).lower()}" onClick={{{click}}}'
        cells.append(f"<button {button} style={{{{{style}}}}}>{image}<div>{text(caption)}</div></button>")
    hidden = f"<style>{text(f'div:has(> div > div > p > {label}) {{ display: none }}')}</style>"
    grid = 'display: "grid", gridTemplateColumns: "repeat(4, 1fr)", gap: 4'
    return f"<div>{hidden}<div style={{{{{grid}}}}}>{''.join(cells)}</div>{note(footer)}</div>"
