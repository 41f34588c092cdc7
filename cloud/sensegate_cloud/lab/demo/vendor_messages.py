"""The topics and payloads of the demo's devices, laid out as their ecosystems publish them."""

from collections.abc import Callable
from datetime import UTC, datetime

import orjson

from sensegate_cloud.lab.simulated_building import RoomState

Published = tuple[str, str]  # a topic and its payload


def _json(payload: object) -> str:
    return orjson.dumps(payload).decode()


def _local_time(time: float, separator: str = "T") -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d{separator}%H:%M:%S}"


def _zigbee2mqtt(room: str, time: float, state: RoomState) -> Published:
    fields = {"temperature": state.temperature, "humidity": state.humidity, "linkquality": 96}
    return f"zigbee2mqtt/Office {room}", _json(fields)


def _tasmota(room: str, time: float, state: RoomState) -> Published:
    sensor = {"Temperature": round(state.temperature, 1)}
    fields = {"DS18B20": sensor, "TempUnit": "C", "Time": _local_time(time)}
    return f"tele/tasmota_{room}/SENSOR", _json(fields)


def _shelly(room: str, time: float, state: RoomState) -> Published:
    fields = {"id": 0, "tC": round(state.temperature, 1)}
    return f"shellyhtg3-84fce63f8{room}/status/temperature:0", _json(fields)


def _rtl_433(room: str, time: float, state: RoomState) -> Published:
    fields = {
        "model": "Ambientweather-F007TH",
        "id": int(room),
        "temperature_F": round(state.temperature * 1.8 + 32, 1),
        "humidity": round(state.humidity),
        "time": _local_time(time, " "),
    }
    return f"rtl_433/floor-{room[0]}/events", _json(fields)


def _esphome(room: str, time: float, state: RoomState) -> Published:
    return f"node-{room}/sensor/room_temperature/state", f"{state.temperature:.2f}"


def _xml(room: str, time: float, state: RoomState) -> Published:
    fields = f"<RmTemp>{state.temperature}</RmTemp><CO2>{state.co2}</CO2>"
    return f"bms/vav-{room}", f"<report>{fields}</report>"


THERMOMETERS: tuple[Callable[[str, float, RoomState], Published], ...] = (
    _zigbee2mqtt,
    _tasmota,
    _shelly,
    _rtl_433,
    _esphome,
    _xml,
)


def tasmota_meter(room: str, time: float, kilowatt_hours: float, watts: int) -> Published:
    """A smart plug's total and its present power."""
    energy = {"Total": round(kilowatt_hours, 3), "Power": watts}
    return f"tele/plug_{room}/SENSOR", _json({"ENERGY": energy, "Time": _local_time(time)})


def zigbee_leak_sensor(is_wet: bool) -> Published:
    """The state of the leak sensor under the kitchen's sink."""
    return "zigbee2mqtt/Kitchen sink", _json({"water_leak": is_wet, "battery": 87})


def chatter(room: str) -> list[Published]:
    """Messages that share a broker with the sensors, and hold no reading."""
    log = {"level": "info", "message": "MQTT publish: topic 'zigbee2mqtt/Kitchen sink'"}
    return [
        ("zigbee2mqtt/bridge/logging", _json(log)),
        (f"cmnd/plug_{room}/TelePeriod", "600"),
        (f"tele/plug_{room}/LWT", "Online"),
    ]


def zeek_flow(device: str, time: float, peer: str, port: int, is_answered: bool) -> Published:
    """One line of Zeek's conn.log, for a TCP connection that the device began."""
    ends = {"id.orig_h": device, "id.orig_p": 40000, "id.resp_h": peer, "id.resp_p": port}
    outcome = (
        {"conn_state": "SF", "orig_pkts": 12, "orig_bytes": 2100, "resp_pkts": 9, "resp_bytes": 900}
        if is_answered
        else {"conn_state": "S0", "orig_pkts": 1, "resp_pkts": 0}
    )
    return "flows/zeek", _json({"ts": time, **ends, "proto": "tcp", **outcome})
