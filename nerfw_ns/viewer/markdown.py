"""Content for viser's markdown, which is MDX: it would run braces in a file name as JavaScript."""

from nerfw_ns.outputs.naming import printable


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
