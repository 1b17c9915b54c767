import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { parser } from 'mqtt-packet';
import { onTestFinished } from 'vitest';

function onPacket(socket: Socket, type: string, listener: () => void) {
  const packets = parser({ protocolVersion: 5 }).on('packet', ({ cmd }) => cmd === type && listener());
  socket.on('data', (bytes) => packets.parse(bytes));
}

/** A loopback TCP proxy in front of a broker. */
export async function startProxy(port: number) {
  const links = new Set<{ ends: Socket[]; silent: boolean }>();
  const server = createServer({ noDelay: true }, (near) => {
    if (proxy.refusing) return near.destroy();
    proxy.connections++;
    const far = connect({ port, host: '127.0.0.1', noDelay: true });
    const link = { ends: [near, far], silent: false };
    links.add(link);
    let unacknowledged = 0;
    onPacket(near, 'publish', () => {
      proxy.mostUnacknowledged = Math.max(proxy.mostUnacknowledged, ++unacknowledged);
    });
    onPacket(far, 'puback', () => unacknowledged--);
    for (const [from, to] of [link.ends, link.ends.toReversed()]) {
      from.on('data', (bytes) => link.silent || to.write(bytes));
      from.on('close', () => link.silent || to.end());
      from.on('error', () => {});
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const { ends } of links) for (const end of ends) end.destroy();
  });
  const proxy = {
    url: `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`,
    connections: 0,
    /** The most messages that a client had published and not yet seen acknowledged. */
    mostUnacknowledged: 0,
    refusing: false,
    /** Open connections pass nothing more, not even a close, as when a mobile link drops. New ones work. */
    goSilent() {
      for (const link of links) link.silent = true;
    },
  };
  return proxy;
}
