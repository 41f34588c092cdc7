"""Escapes CSV cells, so that a spreadsheet does not run them as formulas (CSV injection)."""


def spreadsheet_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return value


def json_style_cell(value: object) -> object:
    """Like `spreadsheet_cell`, and a boolean is written as true or false."""
    return str(value).lower() if isinstance(value, bool) else spreadsheet_cell(value)


def from_spreadsheet_cell(cell: str) -> str:
    """The text that `spreadsheet_cell` was given."""
    return cell[1:] if spreadsheet_cell(cell[1:]) == cell else cell
