"""Works out which value a Home Assistant template reads, and how it changes it, without running it.

It understands a template that gives one value, perhaps scaled and shifted, or that chooses between
two words by one value. Of any other it says nothing, since a wrong scale is worse than none.
"""

import ast
import re
from math import isfinite
from typing import NamedTuple

from sensegate_edge.formats.document import pointer
from sensegate_edge.pipeline.interpret.sources.announcements import state_text

MAX_TEMPLATE_LENGTH = 500
_QUOTED = r"""'[^']*'|"[^"]*\""""
_STEP = rf"\.get\(\s*({_QUOTED})\s*(?:,[^()]*)?\)|\.(\w+)\b(?!\()|\[\s*({_QUOTED}|\d+)\s*\]"
_REFERENCE = re.compile(rf"(?<![\w.'\"])value(?:_json((?:{_STEP})*))?(?![\w'\"])")
# These filters leave a number as it is, or nearly so.
_NEUTRAL_FILTER = re.compile(
    r"\|\s*(?:float|int|round|default|d|is_defined|trim|string|lower|upper)\b(?!\([^()]*base)"
    r"(?:\([^()]*\))?"
)
_MULTIPLY = re.compile(r"X\s*\|\s*multiply\(([^()]*)\)")
_IF_BLOCK = re.compile(
    r"\{%-?\s*if\s(.+?)-?%\}(.*?)(?:\{%-?\s*else\s*-?%\}(.*?))?\{%-?\s*endif\s*-?%\}", re.DOTALL
)
_OUTPUT = re.compile(r"\{\{-?(.*?)-?\}\}", re.DOTALL)
_OPPOSITES = {"true": "false", "false": "true", "1": "0", "0": "1", "on": "off", "off": "on"}


class Template(NamedTuple):
    """What a template does."""

    path: str  # a JSON Pointer, or "" for the whole payload
    scale: float = 1.0
    offset: float = 0.0
    # If it chooses between words: for each, in lower case, the value that gives it, if known.
    choices: dict[str, str | None] | None = None

    def value_for(self, output: str) -> str | None:
        """The value that is sent when the template gives `output`."""
        return output if self.choices is None else self.choices.get(output)


def parse_template(text: object) -> Template | None:
    """With no template, the whole payload is the value. None if it is not understood."""
    if text is None or text == "":
        return Template("")
    if not isinstance(text, str) or len(text) > MAX_TEMPLATE_LENGTH:
        return None
    paths = [_path(found[1] or "") for found in _REFERENCE.finditer(text)]
    path = max(paths, key=len, default=None)
    # A test of the object around the value is harmless. One of another value picks messages.
    if path is None or not all(f"{path}/".startswith(f"{one}/") for one in paths):
        return None
    text = _REFERENCE.sub(lambda found: "X" if _path(found[1] or "") == path else "Y", text)
    text = _MULTIPLY.sub(r"(X * \1)", _NEUTRAL_FILTER.sub("", text)).strip()
    if block := _IF_BLOCK.fullmatch(text):
        text = f"({_expression(block[2])}) if ({block[1]}) else ({_expression(block[3] or '')})"
    else:
        text = _expression(text)
    try:
        return _analyse(ast.parse(" ".join(text.split()), mode="eval").body, path)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        return None


def _path(steps: str) -> str:
    return pointer(*("".join(step).strip("'\"") for step in re.findall(_STEP, steps)))


def _expression(text: str) -> str:
    """What some template text gives, as a Python expression."""
    outputs = _OUTPUT.findall(text)
    is_one_output = len(outputs) == 1 and not _OUTPUT.sub("", text).strip()
    return outputs[0] if is_one_output else repr(text.strip())


def _analyse(node: ast.expr, path: str) -> Template:
    """Raises ValueError if the expression is not understood."""
    match node:
        case ast.IfExp(test, body, other) if not _reads_value(body):
            if _reads_value(other):
                return _analyse(other, path)
            return _choice(test, _constant(body), _constant(other), path)
        case ast.IfExp(_, body, other) if not _reads_value(other):
            return _analyse(body, path)
        case ast.Compare() | ast.UnaryOp(ast.Not()):
            return _choice(node, "true", "false", path)
    scale, offset = _linear(node)
    if not (scale and isfinite(scale + offset)):
        raise ValueError("no value")
    return Template(path, scale, offset)


def _choice(test: ast.expr, if_true: str, if_false: str, path: str) -> Template:
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            return _choice(inner, if_false, if_true, path)
        case ast.Name("X"):
            value = "true"
        case ast.Compare(ast.Name("X"), [ast.Eq() | ast.NotEq() as operator], [right]):
            value = _constant(right)
            if isinstance(operator, ast.NotEq):
                if_true, if_false = if_false, if_true
        case _:
            raise ValueError("an unknown test")
    return Template(path, choices={if_true: value, if_false: _OPPOSITES.get(value)})


def _linear(node: ast.expr) -> tuple[float, float]:
    """The factor of the value, and the constant term."""
    match node:
        case ast.Name("X"):
            return 1.0, 0.0
        case ast.Constant(int() | float() as number):
            return 0.0, float(number)
        case ast.Call(ast.Name("float" | "int" | "round"), [first, *_]):
            return _linear(first)
        case ast.UnaryOp(ast.USub(), inner):
            factor, term = _linear(inner)
            return -factor, -term
        case ast.BinOp(left, operator, right):
            (a, b), (c, d) = _linear(left), _linear(right)
            match operator:
                case ast.Add():
                    return a + c, b + d
                case ast.Sub():
                    return a - c, b - d
                case ast.Mult() if not (a and c):
                    return a * d + b * c, b * d
                case ast.Div() if not c:
                    return a / d, b / d
    raise ValueError("not linear")


def _reads_value(node: ast.expr) -> bool:
    return any(isinstance(one, ast.Name) and one.id == "X" for one in ast.walk(node))


def _constant(node: ast.expr) -> str:
    match node:
        case ast.Constant(value) | ast.Name("true" | "false" as value):
            return state_text(value)
    raise ValueError("not a constant")
