// A Sparkplug B edge node made with Eclipse Tahu's client, and that client's encoder.
const sparkplug = require("sparkplug-client");
const codec = require("sparkplug-payload").get("spBv1.0");

let client;
const commands = [];

require("./serve")({
  connect(serverUrl, groupId, edgeNode) {
    const login = { username: "", password: "", clientId: edgeNode };
    client = sparkplug.newClient({ serverUrl, groupId, edgeNode, ...login });
    client.on("ncmd", (payload) => commands.push(payload.metrics.map((one) => [one.name, one.value])));
    return new Promise((resolve) => client.on("birth", resolve));
  },
  publish: (what, ...args) => client["publish" + what](...args),
  commands: () => commands,
  encode: (payload) => Buffer.from(codec.encodePayload(payload)).toString("base64"),
});
