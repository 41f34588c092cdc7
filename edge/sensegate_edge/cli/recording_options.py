"""Options of the commands that read a recording of messages: `replay`, `preview`, `translate`."""

from typing import get_args

import click

from sensegate_edge.core.timestamps import DateOrder
from sensegate_edge.formats.encoders import FormatName

topic_option = click.option(
    "--topic", help="The topic of lines that have none.  [default: the file's name]"
)
time_column_option = click.option(
    "--time", "time_column", metavar="COL", help="A table's time column."
)
device_column_option = click.option(
    "--device", "device_column", metavar="COL", help="A table's device column."
)
date_order_option = click.option(
    "--date-order",
    type=click.Choice(get_args(DateOrder), case_sensitive=False),
    help="How to read dates such as 01/02/2024, if the file does not show it.",
)
format_option = click.option(
    "--to",
    "format_name",
    type=click.Choice(get_args(FormatName), case_sensitive=False),
    default="jsonl",
    show_default=True,
)
