"""Reviews a config's privacy, for `check`, `preview` and each reload.

It lists what each recipient can learn, which outputs can release nothing, and which pairs of
outputs together show more than either does.

An output's policy is four digits for how much of place, identity, time and value it shows. To
release is to let something leave the gateway under that policy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import orjson

from sensegate_common.errors import UserError
from sensegate_edge.config.file import Config
from sensegate_edge.config.privacy_explanation import explain, explain_alerts, explain_limit
from sensegate_edge.core.readings import Place
from sensegate_edge.outputs import OutputSettings
from sensegate_edge.pipeline.alert_rules import rules_in_effect
from sensegate_edge.pipeline.delivery.journal_names import BUCKETS, address_of
from sensegate_edge.pipeline.places import PlaceRule, Places, binding_limits
from sensegate_edge.pipeline.release.k_anonymity import count_rooms
from sensegate_edge.pipeline.release.redactor import check_names
from sensegate_edge.pipeline.release.settings import PrivacySettings
from sensegate_edge.pipeline.release.snapshots import terms_of
from sensegate_edge.pipeline.release.summary import too_few_rooms
from sensegate_edge.store.database import FILE_NAME, read_snapshot
from sensegate_edge.store.names import POLICY_STATUS
from sensegate_edge.store.report import open_read_only
from sensegate_models.privacy.levels import Policy

_MAX_LIMITS_LISTED = 50


@dataclass(frozen=True)
class OutputReview:
    """What one output's recipient can learn, in sentences, and why it may get nothing at all."""

    settings: OutputSettings
    learns: list[str]
    releases_nothing: str | None  # the reason and the fix


@dataclass(frozen=True)
class Review:
    """The review of each output, and warnings about the config as a whole."""

    outputs: list[OutputReview]  # in the config's order
    warnings: list[str]


def review(config: Config, with_journal: bool = True) -> Review:
    """Review a config. Raises UserError for settings with which the agent would not start.

    With `with_journal`, it also warns of policies that differ from those that the agent last used.
    """
    check_destinations(config)
    limits = binding_limits(config.place, [output.policy for output in config.output])
    outputs = []
    for output in config.output:
        check_names(output, config.vocabulary)
        learns = [*(explain(output) if output.carries_readings else explain_alerts(output))]
        learns += [explain_limit(rule, output) for rule in limits[:_MAX_LIMITS_LISTED]]
        if (more := len(limits) - _MAX_LIMITS_LISTED) > 0:
            learns.append(f"{more} more places have a limit.")
        outputs.append(OutputReview(output, learns, _releases_nothing(config, output, limits)))
    warnings = [
        f"Whoever receives both {one.destination} ({one.privacy}) and {other.destination} "
        f"({other.privacy}) {risk}. Keep their recipients apart, or give both the same policy."
        for one, other in combinations(config.output, 2)
        if one.carries_readings and other.carries_readings and (risk := _risk(one, other))
    ]
    warnings += [
        f"The alerts of {rule.name!r} reach no output. Add alerts = [{rule.name!r}] to one."
        for rule in config.alert
        if rule.enabled
        and not any(one.policy.hides_nothing or rule.name in one.alerts for one in config.output)
    ]
    warnings += _withheld_safety_alerts(config, limits)
    return Review(outputs, [*warnings, *(_changes(config) if with_journal else ())])


def check_destinations(config: Config) -> None:
    """Raises UserError if two outputs send aggregates to the same recipient."""
    for one, other in combinations(config.output, 2):
        if (
            address_of(one) == address_of(other)
            and one.policy.aggregates
            and other.policy.aggregates
            and one.carries_readings
        ):
            raise UserError(
                f"Two outputs send aggregates to {one.destination}, where one could be subtracted "
                "from the other. Remove one, or give it another destination."
            )


def _withheld_safety_alerts(config: Config, limits: tuple[PlaceRule, ...]) -> Iterator[str]:
    """Warns if a stricter place keeps its leaks and smoke from outputs that get the others."""
    rules = {rule.name for rule in rules_in_effect(config.alert, config.vocabulary)}
    named = {name for output in config.output for name in output.alerts}
    unnamed = [name for name in ("leak", "smoke") if name in rules - named]
    is_limited = any(not rule.opt_out for rule in limits)
    if unnamed and is_limited and any(one.policy.hides_nothing for one in config.output):
        yield (
            f"In places with a stricter policy, the alerts of {' and '.join(unnamed)} reach no "
            f"output, even one at 4444. Add alerts = {unnamed} to one."
        )


def _releases_nothing(
    config: Config, output: OutputSettings, limits: tuple[PlaceRule, ...]
) -> str | None:
    """Why the config's places leave this output nothing to release, if they do."""
    if not output.carries_readings:
        return None
    captured = {part for rule in config.place for part in rule.captured}
    everywhere = [r for r in limits if not (r.topic or r.device or r.floor or r.room or r.zone)]
    if len({rule.building for rule in config.place if rule.building}) > 1 or captured:
        everywhere = [rule for rule in everywhere if not rule.building]
    if any(rule.opt_out for rule in everywhere):
        return "A [[place]] with opt_out matches every device. Give it a topic, device or room."
    if not config.input or any(source.brings_places for source in config.input):
        return None  # a recording or a table can bring its own places
    if not output.policy.groups_rooms or captured - {"zone"}:
        return None  # only the devices show how many rooms a pattern gives
    apart = {r for r in limits if r not in everywhere and r.sets_apart_from(output.policy)}
    places_apart = Places([r for r in apart if r.is_limit_only])
    cohorts: dict[str | None, list[Place]] = {None: []}
    for rule in config.place:
        if not rule.is_limit_only:
            own = [r for r in places_apart.limits_of_room(rule.place) if r.covers(rule.place)]
            own += [rule] if rule in apart else []
            if not any(r.opt_out for r in own):
                cohorts.setdefault(own[0].privacy if own else None, []).append(rule.place)
    # One rule can give the room and another the floor, so each floor may have each such room.
    floors = {rule.place[:2] for rule in config.place if rule.floor and not rule.room}
    rooms = max(
        count_rooms(
            Place(*where, place.room)
            for place in places
            for where in ([place[:2]] if place.floor or not floors else floors)
        )
        for places in cohorts.values()
    )
    return too_few_rooms(rooms, output.k) if rooms < output.k else None


def _risk(one: PrivacySettings, other: PrivacySettings) -> str | None:
    """What two outputs of the same readings show together, beyond what the stricter shows."""
    if one.noise or other.noise:
        if one.noise and other.noise:
            return "can average their noise away, since their epsilons add up"
        return "has the values that the noise was meant to hide"
    first, second = one.policy.in_effect(), other.policy.in_effect()
    if first.groups_rooms and second.groups_rooms:
        if (first.spatial, first.temporal, one.k) != (second.spatial, second.temporal, other.k):
            return (
                "can subtract one's groups from the other's, and so single out fewer than k rooms"
            )
    elif first.intersect(second) not in (first, second):
        both = Policy(*map(max, first, second))
        return f"can match them up, and learn nearly as much as from {both}"
    elif first.groups_rooms != second.groups_rooms:
        return "can see the single rooms that the groups hide"
    return None


def _changes(config: Config) -> Iterator[str]:
    """Warnings for outputs whose policy differs from the one that the journal has."""
    if not (config.state_dir / FILE_NAME).exists():
        return
    with open_read_only(config.state_dir) as database:
        for output in config.output:
            writers = read_snapshot(database, address_of(output))
            for name in orjson.loads(writers.data) if writers else ():
                saved, status = (
                    read_snapshot(database, at + name) for at in (BUCKETS, POLICY_STATUS)
                )
                if saved and status:
                    tightened = orjson.loads(status.data)["tightened"]
                    yield from _change(output, terms_of(saved.data).settings, tightened)


def _change(
    output: OutputSettings, earlier: PrivacySettings, tightened: str | None
) -> Iterator[str]:
    present = output.intersect(
        PrivacySettings(
            privacy=tightened or "4444",
            k=1,
            allow=output.allow,
            attributes=output.attributes,
            alerts=output.alerts,
        )
    )
    was = f"{output.destination} had {earlier.privacy} with k = {earlier.k} until now"
    if earlier.intersect(present) != earlier:
        yield (
            f"{was}. Its recipient keeps what it has, and can use it to guess at what "
            f"{present.privacy} hides. Aggregates and alerts still waiting will be dropped."
        )
    if present.intersect(earlier) != present:
        yield (
            f"{was}. What {present.privacy} shows can help its recipient to guess at what was "
            "hidden before. Readings that have already arrived keep the earlier policy."
        )
