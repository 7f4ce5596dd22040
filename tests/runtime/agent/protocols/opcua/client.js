// An OPC UA client on node-opcua, which logs in, tries to write, and then keeps reading.
// node client.js URL FOLDER USER PASSWORD NODE...
const ua = require("node-opcua-client");
const { OPCUACertificateManager } = require("node-opcua-certificate-manager");

const [url, folder, userName, password, ...nodes] = process.argv.slice(2);
const say = (heard) => console.log(JSON.stringify(heard));

async function watch() {
  const client = ua.OPCUAClient.create({
    securityMode: ua.MessageSecurityMode.SignAndEncrypt,
    securityPolicy: ua.SecurityPolicy.Basic256Sha256,
    clientCertificateManager: new OPCUACertificateManager({ rootFolder: folder, automaticallyAcceptUnknownCertificate: true }),
    connectionStrategy: { maxRetry: 0 },
  });
  try {
    await client.connect(url);
    const session = await client.createSession({ type: ua.UserTokenType.UserName, userName, password });
    const value = { value: { dataType: ua.DataType.Float, value: 1 } };
    const written = await session.write({ nodeId: nodes[0], attributeId: ua.AttributeIds.Value, value }).catch((error) => error.message);
    say({ refused: /Bad/.test(String(written)) });
    for (;;) {
      for (const nodeId of nodes) {
        const answer = await session.read({ nodeId, attributeId: ua.AttributeIds.Value });
        const read = answer.value.value;
        say({ node: nodeId, value: read?.displayName ? [read.displayName.text, read.unitId] : read, status: answer.statusCode.name });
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
