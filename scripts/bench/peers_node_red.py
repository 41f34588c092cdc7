"""Node-RED's side of the relay benchmarks: a plain flow, and one with a durable queue.

The durable flow loses nothing on `kill -9`, and does no more than that needs. It has a persistent
session. It inserts each message into SQLite before the broker gets its acknowledgement, deletes
the published ones once a second, and sends what is left on connecting. It does not sync each
commit to disk, so unlike the agent it can lose messages in a power cut.
"""

import json
from typing import Any

from scripts.bench.processes import Service, free_port
from scripts.bench.rig import Rig

_RENAME_AND_ROUND = """
const p = msg.payload, round = value => Math.round(value * 10) / 10;
msg.topic = "clean/" + p.device_id;
msg.payload = {device: p.device_id, temp: round(p.temperature), rh: round(p.humidity),
    co2: round(p.co2), lux: round(p.illuminance), battery: round(p.battery)};
"""
_ENQUEUE = """
msg.payload = JSON.stringify(msg.payload);
msg.id = global.get("queue").add(msg.topic, msg.payload);
"""
_CONFIRM = 'global.get("queue").confirm(msg.id);'
_RESEND = 'if (msg.status.fill == "green") return [global.get("queue").waiting()];'
_QUEUE_SETTINGS = """
const db = new (require("node:sqlite").DatabaseSync)(__dirname + "/queue.sqlite");
db.exec(`pragma journal_mode = wal; pragma synchronous = normal;
    create table if not exists queue (id integer primary key, topic, payload)`);
const insert = db.prepare("insert into queue values (null, ?, ?)");
const remove = db.prepare("delete from queue where id in (select value from json_each(?))");
const published = [];
setInterval(() => published.length && remove.run(JSON.stringify(published.splice(0))), 1000);
module.exports.functionGlobalContext = {queue: {
    add: (topic, payload) => insert.run(topic, payload).lastInsertRowid,
    confirm: id => published.push(id),
    waiting: () => db.prepare("select * from queue").all().map(row => ({...row})),
}};
module.exports.runtimeSyncDelivery = true;  // or the acknowledgement would precede the insert
"""


def node_red(program: str, rig: Rig, is_durable: bool = False) -> Service:
    """Node-RED with a flow that subscribes, renames, rounds and publishes."""
    mqtt = {"broker": "broker", "qos": "1"}
    change = _RENAME_AND_ROUND + (_ENQUEUE if is_durable else "") + "return msg;"
    broker = {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": rig.agent_port}
    flow = [
        {"id": "tab", "type": "tab"},
        broker | ({"clientid": "node-red", "cleansession": False} if is_durable else {}),
        _node("in", "mqtt in", "change", topic="sensors/#", datatype="json", **mqtt),
        _node("change", "function", "out", func=change, outputs=1),
        _node("out", "mqtt out", **mqtt),
    ]
    if is_durable:
        flow += [
            _node("published", "complete", "confirm", scope=["out"]),
            _node("confirm", "function", func=_CONFIRM, outputs=0),
            _node("connected", "status", "resend", scope=["out"]),
            _node("resend", "function", "out", func=_RESEND, outputs=1),
        ]
    (rig.folder / "flows.json").write_text(json.dumps(flow))
    settings = {
        "uiHost": "127.0.0.1",
        "uiPort": free_port(),
        "httpAdminRoot": False,
        "telemetry": {"enabled": False, "updateNotification": False},
    }
    (rig.folder / "settings.js").write_text(
        f"module.exports = {json.dumps(settings)};{_QUEUE_SETTINGS if is_durable else ''}"
    )
    command = [program, "--no-telemetry", "--userDir", rig.folder, "flows.json"]
    return Service(command, rig.folder / "node-red.log")


def _node(name: str, kind: str, *targets: str, **settings: object) -> dict[str, Any]:
    wires = [list(targets)] if targets else []
    return {"id": name, "type": kind, "z": "tab", "wires": wires, **settings}
