"""The built-in profiles, and the user's own."""

import pytest

from sensegate_common.errors import UserError
from sensegate_edge.config import load_config
from sensegate_edge.pipeline.interpret.overrides import FieldRule
from sensegate_edge.pipeline.interpret.sources.profile_files import built_in_profiles, check_profile
from support.sources import NOW, Site

PLUG = "tele/kettle/SENSOR"
PLUS = "shellyplus2pm-0c8b95aa11ff"
INVERTER = "roof/116180007777"
VENUS = "N/c0619ab1aa22"
WEATHER = {"dateTime": NOW, "outTemp": 41.0, "windSpeed": 18.0, "rain": 0.1}
SWITCH = {"id": 1, "apower": 75.5, "aenergy": {"total": 2500.0}, "temperature": {"tC": 51.0}}
SWITCH_READINGS = {"power 1": 75.5, "energy 1": 2.5, "device_temperature 1": 51.0}
DOMOTICZ = {"Battery": 255, "RSSI": 12, "id": "1", "idx": 40, "nvalue": 0, "unit": 1}
PACKET = {"channel": 0, "from": 0x1234ABCD, "id": 99887766, "sender": "!0000beef", "to": 1}

READINGS = [
    ("zigbee2mqtt/cellar/hatch", {"contact": True}, "zigbee2mqtt/cellar/hatch", {"contact": False}),
    ("zigbee2mqtt/hatch/contact", "false", "zigbee2mqtt/hatch", {"contact": True}),
    ("mesh/hatch", {"contact": False, "linkquality": 80}, "mesh/hatch", {"contact": True}),
    (
        "zigbee2mqtt/pir",
        {"illuminance": 20000, "illuminance_lux": 100},
        "zigbee2mqtt/pir",
        {"illuminance": 100},
    ),
    (
        "zigbee2mqtt/trv",
        {"occupied_heating_setpoint": 20, "eco_temperature": 16, "max_temperature": 28},
        "zigbee2mqtt/trv",
        {"temperature_setpoint": 20},
    ),
    (
        PLUG,
        {
            "ENERGY": {"Today": 1.5, "Period": 20, "Current": [0.5, 2.5]},
            "ESP32": {"Temperature": 48.5},
            "TempUnit": "C",
        },
        PLUG,
        {
            "energy today": 1.5,
            "energy interval": 0.02,
            "current 0": 0.5,
            "current 1": 2.5,
            "device_temperature": 48.5,
        },
    ),
    (
        "stat/kettle/STATUS10",
        {"StatusSNS": {"ENERGY": {"Today": 1.5}}},
        PLUG,
        {"energy today": 1.5},
    ),
    ("stat/kettle/POWER2", "ON", PLUG, {"running 2": True}),
    ("stat/kettle/RESULT", {"POWER": "OFF"}, PLUG, {"running": False}),
    ("kettle/stat/POWER", "ON", "kettle/tele/SENSOR", {"running": True}),
    (
        "shellies/shelly1pm-AB12/relay/0/energy",
        "600",
        "shellies/shelly1pm-AB12",
        {"energy 0": 0.01},
    ),
    (
        "shellies/shelly1pm-AB12/temperature",
        "44.5",
        "shellies/shelly1pm-AB12",
        {"device_temperature": 44.5},
    ),
    ("shellies/shelly1pm-AB12/temperature_f", "112.1", "shellies/shelly1pm-AB12", {}),
    (
        "shellies/barn/main/emeter/2/total_returned",
        "1500.0",
        "shellies/barn/main",
        {"energy 2_export": 1.5},
    ),
    ("shellies/shellydw2-AB12/sensor/state", "open", "shellies/shellydw2-AB12", {"contact": True}),
    (f"{PLUS}/status/switch:1", SWITCH, PLUS, SWITCH_READINGS),
    ("shellies/barn/status/switch:1", SWITCH, "shellies/barn", SWITCH_READINGS),
    (
        "barn/events/rpc",
        {"src": PLUS, "method": "NotifyStatus", "params": {"ts": NOW, "switch:1": SWITCH}},
        "barn",
        SWITCH_READINGS,
    ),
    (
        "barn/status/emdata:0",
        {"id": 0, "b_total_act_ret_energy": 500.0, "total_act": 9000.0},
        "barn",
        {"energy l2_export": 0.5, "energy total": 9.0},
    ),
    (
        "barn/status/temperature:100",
        {"id": 100, "tC": 7.5, "tF": 45.5},
        "barn",
        {"temperature 100": 7.5},
    ),
    ("shed/switch/pump/state", "ON", "shed", {"running pump": True}),
    ("shed/number/max_temperature/state", "30", "shed", {}),
    (
        "rtl_433/pi/events",
        {
            "model": "Nexus-TH",
            "id": 7,
            "channel": 2,
            "battery_ok": 0,
            "temperature_C": 4.5,
            "freq": 433.9,
        },
        "rtl_433/pi/devices/Nexus-TH/2/7",
        {"battery_low": True, "temperature": 4.5},
    ),
    (
        "rtl_433/pi/devices/Nexus-TH/2/7/temperature_C",
        "4.5",
        "rtl_433/pi/devices/Nexus-TH/2/7",
        {"temperature": 4.5},
    ),
    (
        "rtl_433/pi/devices/WH51/0d/battery_ok",
        "0.75",
        "rtl_433/pi/devices/WH51/0d",
        {"battery_level": 75},
    ),
    (f"{INVERTER}/0/yieldday", "3", INVERTER, {"energy generated_today": 0.003}),
    ("pv/shed/ch0/YieldDay", "12", "pv/shed", {"energy generated_today": 0.012}),
    ("frigate/porch/person", "2", "frigate/porch", {"people_count": 2}),
    (
        "home/hub/BTtoMQTT/AABBCC001122",
        {"id": "AA:BB:CC:00:11:22", "moi": 31, "distance": 2.5},
        "AA:BB:CC:00:11:22",
        {"soil_moisture": 31},
    ),
    (f"{INVERTER}/2/power", "140.5", INVERTER, {"power dc_2": 140.5}),
    (
        f"{VENUS}/grid/30/Ac/L2/Energy/Reverse",
        {"value": 812.5},
        f"{VENUS}/grid/30",
        {"energy export_l2": 812.5},
    ),
    (
        f"{VENUS}/vebus/276/Ac/Out/L1/I",
        {"value": 3.5},
        f"{VENUS}/vebus/276",
        {"current out_l1": 3.5},
    ),
    (f"{VENUS}/battery/512/Soc", {"value": 77.0}, f"{VENUS}/battery/512", {"battery_level": 77}),
    (f"{VENUS}/battery/512/Info/MaxChargeCurrent", {"value": 80.0}, f"{VENUS}/battery/512", {}),
    (
        "wx",
        WEATHER | {"usUnits": 1},
        "wx",
        {"temperature outdoor": 5, "wind_speed": 8.04672, "rain interval": 2.54},
    ),
    (
        "wx",
        WEATHER | {"usUnits": "16.0"},
        "wx",
        {"temperature outdoor": 41, "wind_speed": 5, "rain interval": 1},
    ),
    ("wx", {"usUnits": 1, "outTemp_C": 12.5}, "wx", {"temperature outdoor": 12.5}),
    (
        "application/1/device/00112233445566aa/event/up",
        {"deviceInfo": {"devEui": "00112233445566aa"}, "txInfo": {"frequency": 868100000}},
        "00112233445566aa",
        {},
    ),
    ("car/loadpoints/2/chargedEnergy", "420.5", "car/loadpoints/2", {"energy session": 0.4205}),
    ("evcc/loadpoints/2/maxCurrent", "16", "evcc/loadpoints/2", {}),
    (
        "domoticz/out",
        DOMOTICZ | {"dtype": "Temp + Humidity", "svalue1": "9.5", "svalue2": "80", "svalue3": "3"},
        "domoticz/40",
        {"temperature": 9.5, "humidity": 80},
    ),
    (
        "domoticz/out",
        DOMOTICZ | {"dtype": "General", "stype": "kWh", "svalue1": "60", "svalue2": "7500"},
        "domoticz/40",
        {"power": 60, "energy": 7.5},
    ),
    (
        "msh/EU_868/2/json/LongFast/!0000beef",
        PACKET | {"payload": {"barometric_pressure": 0, "temperature": 8.5}},
        "!1234abcd",
        {"temperature": 8.5},
    ),
    (
        "zwave/cistern_level/49/2/Voltage",
        {"time": NOW * 1000, "value": 3.25},
        "zwave/cistern_level",
        {"voltage 2": 3.25},
    ),
    (
        "zwave/hall/plug/meter/endpoint_0/value/66049",
        {"time": NOW * 1000, "value": 12.5},
        "zwave/hall/plug",
        {"power": 12.5},
    ),
    ("zwave/door/113/0/Access_Control/Door_state", "23", "zwave/door", {"contact": False}),
    ("zwave/door/112/0/temperature_threshold", "20", "zwave/door", {}),
]


@pytest.mark.parametrize(("topic", "payload", "device", "readings"), READINGS)
def test_an_ecosystem_gives_its_device_and_its_units(topic, payload, device, readings):
    assert Site().read(topic, payload) == (device, readings)


@pytest.mark.parametrize(
    ("kind", "topic", "payload"),
    [
        ("command", "zigbee2mqtt/trv/set/local_temperature", "24"),
        ("command", "zigbee2mqtt/cellar/lamp/get", "{malformed"),
        ("command", "mesh/lock/set", {"pin_code": {"user": 2, "pin_code": 8642}}),
        ("command", "cmnd/kettle/PowerSet", "60"),
        ("command", "stat/kettle/RESULT", {"MqttPassword": "secret"}),
        ("command", "shed/switch/pump/command", "ON"),
        ("command", "shellies/shelly1pm-AB12/relay/0/command", "on"),
        ("command", f"{PLUS}/rpc", {"id": 1, "method": "Switch.Set"}),
        ("command", "W/c0619ab1aa22/vebus/276/Mode", {"value": 3}),
        ("command", "evcc/loadpoints/1/maxCurrent/set", "10"),
        ("command", "zwave/door/99/0/userCode/1", {"value": "8642"}),
        ("log", "zigbee2mqtt/bridge/logging", {"level": "info", "message": "x"}),
        ("log", "shed/debug", "\x1b[0;36m[D][sensor:1]: 8.0\x1b[0m"),
        ("bridge", "mesh/bridge/info", {"coordinator": {}, "config": {"transmit_power": 9}}),
        ("bridge", "tasmota/discovery/AABBCCDDEEFF/sensors", {"sn": {"ENERGY": {"Power": 5}}}),
        ("bridge", "eu868/gateway/0011223344556677/event/up", "\x00\x01"),
        ("bridge", "v3/farm/devices/probe/join", {"join_accept": {"app_s_key": "00"}}),
        ("bridge", "homeassistant/sensegate0123456789abcd/availability", "offline"),
        ("bridge", "shellies/shellyht-AB12/online", "false"),
    ],
)
def test_commands_logs_and_bridges_give_no_readings(kind, topic, payload):
    site = Site()
    assert (site.send(topic, payload), site.skipped, site.notices) == ([], [kind], [])


@pytest.mark.parametrize(
    ("topic", "payload"),
    [
        ("stat/office/temperature", "21.5"),
        ("tele/office/SENSOR", {"SML": {"POWER": 350, "temperature": 21.5}}),
        ("tele/office/STATE", {"temperature": 21.5}),
        ("river/bridge/health", {"temperature": 21.5}),
        ("river/bridge/devices", {"temperature": 21.5}),
        ("river/bridge/state", {"state": "open", "temperature": 21.5}),
        ("office/status", {"temperature": 21.5}),
        ("office/debug", {"temperature": 21.5}),
        ("office/set", {"temperature": 21.5}),
        ("home/sensor/office/state", {"temperature": 21.5}),
        ("home/sensor/office/config", {"temperature": 21.5}),
        ("plugs/1a2b3c4d5e6f/0/temperature", "21.5"),
        ("site/loadpoints/1/temperature", "21.5"),
        ("door", {"contact": True, "temperature": 21.5}),
    ],
)
def test_a_stranger_that_only_resembles_an_ecosystem_is_read_as_it_is(topic, payload):
    site = Site()
    assert site.read(topic, payload) == Site(profiles=()).read(topic, payload)
    assert 21.5 in site.send(topic, payload)[0].values


@pytest.mark.parametrize(
    ("topic", "offline", "online", "device"),
    [
        ("zigbee2mqtt/hatch/availability", {"state": "offline"}, "online", "zigbee2mqtt/hatch"),
        ("mesh/bridge/state", {"state": "offline"}, {"state": "online"}, "mesh/bridge"),
        ("tele/kettle/LWT", "Offline", "Online", PLUG),
        (f"{PLUS}/online", "false", "true", PLUS),
        ("shed/status", "offline", "online", "shed"),
        ("roof/dtu/status", "offline", "online", "roof/dtu"),
        ("zwave/door/status", {"status": "Dead"}, {"status": "Asleep"}, "zwave/door"),
    ],
)
def test_a_last_will_is_about_the_device_that_the_readings_name(topic, offline, online, device):
    site = Site()
    assert site.send(topic, offline) == site.send(topic, online) == []
    assert site.notices == [(device, False), (device, True)]


def test_the_last_will_of_a_device_that_turns_out_to_sleep_is_taken_back():
    site = Site()
    site.send("loft/online", "false")
    site.send("loft/status/devicepower:0", {"id": 0, "battery": {"percent": 80}})
    assert site.notices == [("loft", False), ("loft", True)]
    site = site.restarted()
    site.send("loft/online", "false")
    assert site.notices == []


def test_a_name_that_a_profile_has_replaced_is_known_as_a_former_one():
    sources, known = Site().sources, {"shed"}.__contains__
    assert sources.is_former_name("shed/sensor", "shed/sensor/t/state", known)
    assert sources.is_former_name("cmnd/kettle", "cmnd/kettle/POWER", known)
    assert not sources.is_former_name("shed", "shed/sensor/t/state", known)
    assert not sources.is_former_name("hall/sensor/t/state", "hall/sensor/t/state", known)


def test_a_pin_in_a_lock_s_state_is_dropped():
    (sample,) = Site().send("zigbee2mqtt/lock", {"battery": 70, "users": {"1": {"pin_code": 8642}}})
    assert sample.values == [70]


def test_a_change_of_unit_system_is_followed():
    site = Site()
    values = [site.read("wx", WEATHER | {"usUnits": n})[1]["temperature outdoor"] for n in (1, 17)]
    assert values == [5, 41]


def test_the_operator_s_rules_rank_above_a_profile():
    rules = [
        FieldRule(topic="cmnd/kettle/limit", attribute="power", unit="W"),
        FieldRule(path="/tag", attribute="device_id"),
    ]
    site = Site(rules)
    assert list(site.read("cmnd/kettle/limit", "60")[1].values()) == [60]
    assert site.read("zigbee2mqtt/a", {"tag": "fridge", "contact": True})[0] == "fridge"


@pytest.mark.parametrize("profile", built_in_profiles(), ids=lambda profile: profile.name)
def test_a_built_in_profile_passes_the_checks_of_a_user_s(profile):
    assert check_profile(profile, ()) is None and profile.message


def site_with(folder, name, text):
    (folder / name).write_text(text)
    (folder / "gateway.toml").write_text(f'profiles = ["{name}"]')
    return Site(profiles=load_config(folder / "gateway.toml").loaded_profiles)


def test_a_user_adds_extends_or_replaces_a_profile(tmp_path):
    own = """
        field = [{ path = "ch{n}/t", attribute = "temperature", unit = "degF", channel = "{n}" }]
        message = [
          { topic = "acme/+/ctl/#", kind = "command" },
          { topic = "acme/{id}/#", device = "acme-{id}" },
        ]"""
    site = site_with(tmp_path, "acme.toml", own)
    assert site.read("acme/7/data", {"ch2": {"t": 50}}) == ("acme-7", {"temperature 2": 10})
    assert site.send("acme/7/ctl", "1") == []

    site = site_with(tmp_path, "evcc.toml", 'base = "wallbox"')
    assert site.read("wallbox/site/pvPower", "900") == ("wallbox/site", {"power generated": 900})
    site = site_with(tmp_path, "zigbee2mqtt.toml", "replace = true")
    assert site.read("zigbee2mqtt/hatch", {"contact": True})[1] == {"contact": True}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('field = [{ path = "t", attribute = "temperture" }]', "field[0]: .* Use 'temperature'"),
        ('field = [{ path = "t", attribute = "co2", unit = "V" }]', "field[0]: V measures"),
        ('field = [{ path = "t", atribute = "co2" }]', "field[0]: .* Did you mean 'attribute'"),
        ('message = [{ topic = "a/{id" }]', "message[0].topic: .* Write a part as"),
        ('message = [{ topic = "a/{id:(}" }]', "message[0].topic: .* malformed"),
        ('message = [{ topic = "a/#", device = "{id}" }]', "message[0].device: .* Add it"),
        ('message = [{ kind = "log" }]', "message[0]: needs a topic"),
        ('message = [{ topic = "a", kind = "logs" }]', "message[0].kind: .* Did you mean 'log'"),
        ("", "message: is missing"),
        ("[[message", "is not valid TOML"),
    ],
)
def test_a_wrong_profile_names_its_file_its_key_and_the_fix(tmp_path, text, told):
    with pytest.raises(UserError, match=r"acme\.toml:? " + told.replace("[", r"\[")):
        site_with(tmp_path, "acme.toml", text)
