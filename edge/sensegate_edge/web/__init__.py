"""The gateway's own page, metrics and health. Only a config with [web] loads the rest."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sensegate_edge.jobs import until_one_ends
from sensegate_proto.addresses import Address

if TYPE_CHECKING:
    from sensegate_edge.agent import Agent

_SHORTEST_TOKEN = 16


@dataclass(frozen=True)
class WebSettings:
    listen: str = "127.0.0.1:7081"
    # A second port, with metrics and health alone.
    metrics_listen: str | None = None
    metrics_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        from sensegate_models.web import is_loopback

        if not is_loopback(Address.parse(self.listen).host):
            raise ValueError(
                "listen must be on loopback, such as 127.0.0.1:7081, since the page shows single "
                "sensors. Reach it with ssh -L. For Prometheus, set metrics_listen."
            )
        if self.metrics_listen:
            Address.parse(self.metrics_listen)
            if len(self.metrics_token or "") < _SHORTEST_TOKEN:
                raise ValueError(
                    f"metrics_listen needs a metrics_token of at least {_SHORTEST_TOKEN} "
                    "characters, since counts show when a site is busy. "
                    "Make one with: openssl rand -hex 16"
                )
        elif self.metrics_token:
            raise ValueError("metrics_token guards metrics_listen. Add that, or remove the token.")


async def keep_serving(agent: "Agent") -> None:
    """Serve what the config asks for, if anything, and follow it through reloads."""

    async def until_changed(settings: WebSettings | None) -> None:
        while agent.config.web == settings:
            agent.switched.clear()
            await agent.switched.wait()

    while True:
        if settings := agent.config.web:
            from sensegate_edge.web.server import serve

            await until_one_ends(until_changed(settings), serve(settings, agent))
        else:
            await until_changed(None)
