// OPC UA clients on node-opcua. One logs in, tries to write, and then keeps reading. Another subscribes and
// loses its link. A third has a certificate that the server does not know.
// node client.js URL FOLDER USER PASSWORD NODE...
const net = require("net");
const ua = require("node-opcua-client");
const { OPCUACertificateManager } = require("node-opcua-certificate-manager");

const [url, folder, userName, password, ...nodes] = process.argv.slice(2);
const say = (heard) => console.log(JSON.stringify(heard));
const user = { type: ua.UserTokenType.UserName, userName, password };
const clientCertificateManager = new OPCUACertificateManager({ rootFolder: `${folder}/pki`, automaticallyAcceptUnknownCertificate: true });

const clientOf = (name, maxRetry) =>
  ua.OPCUAClient.create({
    securityMode: ua.MessageSecurityMode.SignAndEncrypt,
    securityPolicy: ua.SecurityPolicy.Basic256Sha256,
    applicationUri: `urn:test:${name}`,
    certificateFile: `${folder}/${name}.pem`,
    privateKeyFile: `${folder}/${name}.key`,
    clientCertificateManager,
    endpointMustExist: false,
    connectionStrategy: { maxRetry, initialDelay: 100, maxDelay: 300 },
  });

async function stranger() {
  const client = clientOf("stranger", 0);
  await client.connect(url);
  say({ stranger: await client.createSession(user).then(() => "admitted", (error) => /Bad\w+/.exec(error.message)[0]) });
  await client.disconnect();
}

// The link is cut on the client's side alone, so the server still has the first session.
async function subscribe() {
  let near;
  const cable = net.createServer((socket) => {
    const far = net.connect(new URL(url).port, "127.0.0.1").on("error", () => {});
    (near = socket).on("error", () => {}).pipe(far, { end: false }).pipe(socket);
  });
  await new Promise((listening) => cable.listen(0, "127.0.0.1", listening));
  const client = clientOf("reader", -1);
  await client.connect(`opc.tcp://127.0.0.1:${cable.address().port}`);
  const subscription = await (await client.createSession(user)).createSubscription2({ requestedPublishingInterval: 100, publishingEnabled: true });
  const item = await subscription.monitor({ nodeId: nodes[0] }, { queueSize: 5000 }, ua.TimestampsToReturn.Both);
  const created = item.result.revisedQueueSize;
  say({ queues: [created, (await item.modify({ queueSize: 0 })).revisedQueueSize] });
  item.on("changed", (answer) => say({ notified: answer.statusCode.name }));
  near.destroy();
  client.once("connection_reestablished", () => say({ reconnected: true }));
}

let others = () => stranger().then(subscribe);

async function watch() {
  const client = clientOf("reader", 0);
  try {
    await client.connect(url);
    const session = await client.createSession(user);
    others?.();
    others = null;
    const value = { value: { dataType: ua.DataType.Float, value: 1 } };
    const written = await session.write({ nodeId: nodes[0], attributeId: ua.AttributeIds.Value, value }).catch((error) => error.message);
    say({ refused: /Bad/.test(String(written)) });
    for (;;) {
      for (const nodeId of nodes) {
        const answer = await session.read({ nodeId, attributeId: ua.AttributeIds.Value });
        const read = answer.value.value;
        say({ node: nodeId, value: read?.displayName ? [read.displayName.text, read.unitId, read.namespaceUri] : read, status: answer.statusCode.name });
      }
      await new Promise((wake) => setTimeout(wake, 100));
    }
  } catch (error) {
    say({ error: error.message });
    await client.disconnect();
    setTimeout(watch, 300);
  }
}

watch();
