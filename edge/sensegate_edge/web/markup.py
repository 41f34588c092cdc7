"""Builds HTML as a tree, in which text can only ever be text."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

Content = Element | str | None

_TABS = {"Readings": "/", "Alerts": "/alerts", "Fields": "/fields"}


def tag(kind: str, /, *contents: Content, **attributes: str) -> Element:
    """Write `class_` for class, and `data_label` for data-label."""
    names = (name.rstrip("_").replace("_", "-") for name in attributes)
    element = Element(kind, dict(zip(names, attributes.values(), strict=True)))
    for content in contents:
        if isinstance(content, Element):
            element.append(content)
        elif content and len(element):
            element[-1].tail = (element[-1].tail or "") + content
        elif content:
            element.text = (element.text or "") + content
    return element


def noted(main: Content, note: str | None) -> Element:
    return tag("div", main, tag("small", note) if note else None)


def table(headings: Sequence[str], rows: Sequence[Sequence[Content]]) -> Element:
    body = (
        tag(
            "tr",
            *(tag("td", cell, data_label=name) for name, cell in zip(headings, row, strict=True)),
        )
        for row in rows
    )
    head = tag("tr", *(tag("th", heading) for heading in headings))
    return tag("table", tag("thead", head), tag("tbody", *body))


def empty(heading: str, advice: str) -> Element:
    return tag("div", tag("b", heading), advice, class_="empty")


def document(title: str, about: str, search: str, seconds: int, *contents: Content) -> str:
    """A page that refreshes itself every `seconds`, unless that is 0."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · SenseGate gateway"),
        tag("link", rel="icon", href="/static/icon.svg"),
        tag("link", rel="stylesheet", href="/static/style.css"),
        tag("script", src="/static/live.js", defer=""),
    )
    tabs = (
        tag("a", name, href=path, **({"aria_current": "page"} if name == title else {}))
        for name, path in _TABS.items()
    )
    hint = "Device, place or quantity"
    box = tag("input", type="search", name="q", value=search, placeholder=hint, aria_label=hint)
    stale = "The agent does not answer, so this is out of date."
    main = tag(
        "main",
        tag(
            "div",
            tag("div", tag("h1", title), tag("p", about)),
            tag("form", box, tag("button", "Search"), role="search"),
            class_="title",
        ),
        tag("p", stale, id="stale", class_="notice warn", role="status", hidden=""),
        tag("div", *contents, id="live", data_seconds=str(seconds)),
    )
    header = tag(
        "header", tag("a", "SenseGate gateway", href="/", class_="brand"), tag("nav", *tabs)
    )
    page = tag("html", head, tag("body", header, main), lang="en")
    return "<!doctype html>\n" + tostring(page, encoding="unicode", method="html")
