"""Makes the Jinja2 environment from which all of SenseGate's HTML is rendered."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, PrefixLoader, StrictUndefined

from sensegate_common.web import formatting
from sensegate_common.web.spans import SPANS


def make_environment(package: str) -> Environment:
    """An environment that escapes every value, and prints None as nothing.

    Args:
        package: The package whose `templates` folder holds the pages. They reach the shared
            templates as `common/document.html`, `common/page.html` and `common/macros.html`.
    """
    shared = PrefixLoader({"common": PackageLoader("sensegate_common.web")})
    environment = Environment(
        loader=ChoiceLoader([shared, PackageLoader(package)]),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else value,
    )
    environment.filters.update(
        age=formatting.format_age,
        utc=formatting.format_utc,
        rfc3339=formatting.format_rfc3339,
        figure=formatting.format_number,
        reading=formatting.format_value,
        quantity=formatting.format_quantity,
        shorten=formatting.shorten,
        commas="{:,}".format,
        percent="{:.1%}".format,
        # It takes an object or a row with these four attributes.
        place=lambda where: formatting.format_place(
            *(environment.getattr(where, part) for part in ("building", "floor", "room", "zone"))
        ),
    )
    environment.globals["SPANS"] = SPANS
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
