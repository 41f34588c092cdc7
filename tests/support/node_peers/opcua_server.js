// A node-opcua server on loopback, whose variables the caller describes.
const ua = require("node-opcua");

let server, namespace, nodes, requests, timer;

function object(path) {
  if (!path) return server.engine.addressSpace.rootFolder.objects;
  const steps = path.split("/");
  const browseName = steps.pop();
  const link = steps.length ? "componentOf" : "organizedBy";
  nodes[path] ??= namespace.addObject({ [link]: object(steps.join("/")), browseName });
  return nodes[path];
}

function set(path, { value, status = "Good", time, type }) {
  const node = nodes[path];
  const dataType = value === null ? "Null" : type ?? node.peerType;
  const arrayType = Array.isArray(value) ? "Array" : "Scalar";
  const variant = { dataType, arrayType: ua.VariantArrayType[arrayType], value };
  const moment = time ? new Date(time * 1000) : new Date();
  node.setValueFromSource(variant, ua.StatusCodes[status], moment);
}

function add(path, spec) {
  const steps = path.split("/");
  const { type = "Double", unit, states, labels, description, displayName } = spec;
  const options = {
    browseName: steps.pop(),
    componentOf: object(steps.join("/")),
    dataType: type,
    valueRank: Array.isArray(spec.value) ? 1 : -1,
    description,
    displayName,
  };
  if (unit) {
    nodes[path] = namespace.addAnalogDataItem({
      ...options,
      engineeringUnits: ua.standardUnits[unit] ?? ua.makeEUInformation(...unit),
      engineeringUnitsRange: { low: -1e9, high: 1e9 },
    });
  } else if (states) {
    const [falseState, trueState] = states;
    nodes[path] = namespace.addTwoStateDiscrete({ ...options, falseState, trueState });
  } else if (labels) {
    const name = options.browseName + "Type";
    const dataType = namespace.addEnumerationType({ browseName: name, enumeration: labels });
    nodes[path] = namespace.addVariable({ ...options, dataType });
  } else {
    nodes[path] = namespace.addVariable(options);
  }
  nodes[path].peerType = type;
  set(path, spec);
}

const subscriptions = () =>
  Object.values(server.engine._sessions).flatMap((one) => one.publishEngine.subscriptions);

require("./serve")({
  async start({ port, variables, otherNamespaces = 0, limits = {}, trustsAll = true, modes }) {
    const serverCertificateManager = new ua.OPCUACertificateManager({
      rootFolder: process.env.HOME + "/pki",
      automaticallyAcceptUnknownCertificate: trustsAll,
    });
    server = new ua.OPCUAServer({
      port,
      host: "127.0.0.1",
      hostname: "plc.invalid", // which its endpoints state, and no client can resolve
      serverCertificateManager,
      serverCapabilities: limits,
      securityModes: modes?.map((mode) => ua.MessageSecurityMode[mode]),
      userManager: { isValidUser: (name, word) => name === "reader" && word === "s3cret-word" },
    });
    await server.initialize();
    const space = server.engine.addressSpace;
    for (let n = 0; n < otherNamespaces; n++) space.registerNamespace("urn:other:" + n);
    namespace = space.registerNamespace("urn:plant");
    nodes = {};
    requests = new Set();
    for (const [path, spec] of Object.entries(variables)) add(path, spec);
    server.on("request", (request) => requests.add(request.constructor.name));
    await server.start();
    return server.getCertificate().toString("hex");
  },
  async stop() {
    clearInterval(timer);
    await server?.shutdown(0);
    server = null;
  },
  add,
  set,
  remove: (path) => namespace.deleteNode(nodes[path]),
  link: (from, to) => void object(from).addReference({ referenceType: "Organizes", nodeId: nodes[to] }),
  id: (path) => nodes[path].nodeId.value,
  requests: () => [...requests],
  sessions: () => server.currentSessionCount,
  async trust(hex) {
    await server.serverCertificateManager.trustCertificate(Buffer.from(hex, "hex"));
  },
  setUnit(path, unit) {
    const value = ua.standardUnits[unit];
    nodes[path].engineeringUnits.setValueFromSource({ dataType: "ExtensionObject", value });
  },
  setState: (name) => server.engine.setServerState(ua.ServerState[name]),
  // The session still answers, and its subscriptions send nothing more.
  stall: () => subscriptions().forEach((one) => one._stop_timer()),
  // Every variable drifts a little, each with its own source time or all with one.
  drift(seconds, sharesTime) {
    timer = setInterval(() => {
      const start = Date.now() / 1000 - seconds / 2;
      for (const [path, node] of Object.entries(nodes)) {
        if (!node.peerType) continue;
        const value = node.readValue().value.value * (1 + (Math.random() - 0.5) / 500);
        set(path, { value, time: sharesTime ? start : start + (Math.random() * seconds) / 2 });
      }
    }, seconds * 1000);
  },
});
