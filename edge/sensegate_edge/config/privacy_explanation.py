"""Says in plain words what the recipient of one output can learn, for `check` and `preview`."""

from sensegate_common.alerts.kinds import BUILT_IN_RULES
from sensegate_edge.pipeline.places import PlaceRule
from sensegate_edge.pipeline.release.settings import PrivacySettings

_PERIODS = ("month", "month", "day", "hour", "5 minutes")
_PLACES = ("the whole site", "each building", "each floor", "each room", "each room and zone")
_VALUES = (
    "Values are hidden: it learns only that something was measured.",
    "Values are rounded to the nearest 100.",
    "Values are rounded to the nearest 10.",
    "Values are cut to whole numbers.",
    "Values are exact.",
)
_NAMES = (
    "Devices are not named.",
    "Devices are not named.",
    "Devices have pseudonyms that change, though their room and values can link them.",
    "Devices are named, except under the unnamed_ rules.",
    "Devices are named.",
)


def explain(settings: PrivacySettings) -> list[str]:
    """What the recipient of one policy can learn."""
    lines = _explain_readings(settings)
    if settings.attributes is not None:
        lines.append(f"It gets only these attributes: {', '.join(settings.attributes) or 'none'}.")
    return lines + _explain_rules(settings)


def _explain_rules(settings: PrivacySettings) -> list[str]:
    lines, policy = [], settings.policy.in_effect()
    if settings.alerts and not policy.hides_nothing:
        place = ("on the site", "in a building", "on a floor", "in a room")[min(policy.spatial, 3)]
        lines.append(
            f"It gets the alerts of {', '.join(settings.alerts)} at once. Each tells it the moment "
            f"at which a value {place} crossed the rule's threshold, which can show that a room "
            "is in use. If few rooms there have such a sensor or rule, it can tell which."
        )
    return lines


def explain_alerts(settings: PrivacySettings) -> list[str]:
    """What the recipient of an output that carries no readings can learn."""
    policy = settings.policy.in_effect()
    if policy.hides_nothing:
        return ["It gets no readings. It gets alerts at once, with their device, place and time."]
    when = f"every {_PERIODS[policy.temporal]}" if policy.aggregates else "at once"
    lines = [
        f"It gets no readings. It gets alerts about sensors {when}, for "
        f"{_PLACES[policy.spatial]}, and the gateway's own faults at once.",
        _NAMES[policy.identity],
    ]
    if unnamed := [name for name in BUILT_IN_RULES if name not in settings.alerts]:
        lines.append(f"It gets no alerts of {', '.join(unnamed)}, unless you list them in alerts.")
    return lines + _explain_rules(settings)


def _explain_readings(settings: PrivacySettings) -> list[str]:
    policy = settings.policy.in_effect()
    if policy.hides_nothing and settings.attributes is not None:
        return ["It gets each reading at once, with its device, place and time."]
    if policy.hides_nothing:
        return [
            "It gets every reading at once, with its device, place and time.",
            "It can tell who is where and when, and gets every field of every message.",
        ]
    period, place = _PERIODS[policy.temporal], _PLACES[policy.spatial]
    if policy.groups_rooms:
        lines = [f"It gets one figure every {period} for {place}, over {settings.k} rooms or more."]
        if not settings.noise and policy.temporal >= 3:
            lines.append("One busy room can still move that figure.")
    elif policy.aggregates:
        lines = [f"It gets one figure every {period} for {place}."]
    else:
        lines = [f"It gets each reading at once, for {place}."]
    if not policy.groups_rooms and policy.temporal >= 3 and policy.activity:
        lines.append("CO2, light or power can tell it when a room is in use.")
    if not policy.temporal:
        lines.append("Figures carry no time, but it can see when they arrive.")
    lines += [_NAMES[policy.identity], _VALUES[policy.activity]]
    if noise := settings.noise:
        names = ", ".join(one.name for one in noise.attributes)
        renewal = f"every {noise.budget_days} days" if noise.budget_days else "in all"
        return [
            *lines[:-1],
            f"It gets only {names}, with noise of epsilon {noise.epsilon:g} for each room and "
            f"{period}, and no alerts about sensors. Its budget lasts for "
            f"{noise.budget // noise.epsilon:.0f} releases {renewal}.",
        ]
    if settings.attributes is not None:
        return lines
    but = f", except {', '.join(settings.allow)}" if settings.allow else ""
    return [*lines, f"Presence, people, coordinates and unknown fields stay on site{but}."]


def explain_limit(rule: PlaceRule, settings: PrivacySettings) -> str:
    place = " ".join(filter(None, rule.place))
    what = rule.device or rule.topic or place or "the site"
    if rule.opt_out:
        return f"It gets nothing from {what}."
    but = f", except the alerts of {', '.join(settings.alerts)}, at once" if settings.alerts else ""
    return f"It gets no more than {rule.privacy} from {what}{but}."
