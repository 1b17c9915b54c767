import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { parser } from 'mqtt-packet';
import { onTestFinished } from 'vitest';

function onPacket(socket: Socket, type: string, listener: () => void) {
  const packets = parser({ protocolVersion: 5 }).on('packet', ({ cmd }) => cmd === type && listener());
  // Those of MQTT 3.1.1 are not counted.
  packets.on('error', () => {});
  socket.on('data', (bytes) => packets.parse(bytes));
}

/** A loopback TCP proxy in front of a broker. */
export async function startProxy(port: number) {
  const links = new Set<{ ends: Socket[]; silent: boolean; deaf: boolean }>();
  const server = createServer({ noDelay: true }, (near) => {
    if (proxy.refusing) return near.destroy();
    proxy.connections++;
    const far = connect({ port, host: '127.0.0.1', noDelay: true });
    const link = { ends: [near, far], silent: false, deaf: false };
    links.add(link);
    let unacknowledged = 0;
    onPacket(near, 'publish', () => {
      proxy.mostUnacknowledged = Math.max(proxy.mostUnacknowledged, ++unacknowledged);
    });
    onPacket(far, 'puback', () => unacknowledged--);
    for (const [from, to] of [link.ends, link.ends.toReversed()]) {
      from.on('data', (bytes) => link.silent || (link.deaf && to === far) || to.write(bytes));
      from.on('close', () => link.silent || to.end());
      from.on('error', () => {});
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    proxy.cut();
  });
  const proxy = {
    url: `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`,
    connections: 0,
    /** The most messages that a client had published and not yet seen acknowledged. */
    mostUnacknowledged: 0,
    refusing: false,
    cut() {
      for (const { ends } of links) for (const end of ends) end.destroy();
    },
    /** Open connections pass nothing more, not even a close, as when a mobile link drops. New ones work. */
    goSilent() {
      for (const link of links) link.silent = true;
    },
    /** The broker hears nothing more on open connections, so it repeats all that it sends on them from now on. */
    loseAcknowledgements() {
      for (const link of links) link.deaf = true;
    },
  };
  return proxy;
}
