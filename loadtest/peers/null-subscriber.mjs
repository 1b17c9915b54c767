// Acknowledges fixes without decoding them, and reports every hundredth, so that a loss would still show.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { generate } from 'mqtt-packet';

const PUBLISH = 3;
const socket = connect({ host: '127.0.0.1', port: Number(process.argv[2]), noDelay: true });
socket.write(generate({ cmd: 'connect', clientId: 'null', keepalive: 0 }));
await once(socket, 'readable');
socket.write(generate({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 'fleet/+', qos: 1 }] }));

let rest = Buffer.alloc(0);
let received = 0;
for await (const chunk of socket) {
  const bytes = Buffer.concat([rest, chunk]);
  const acks = Buffer.allocUnsafe(bytes.length);
  let [at, acked] = [0, 0];
  // No frame here needs more than two bytes for its length, and none is shorter than four in all.
  while (at + 4 <= bytes.length) {
    const long = bytes[at + 1] > 0x7f;
    const body = at + (long ? 3 : 2);
    const end = body + (bytes[at + 1] & 0x7f) + (long ? bytes[at + 2] << 7 : 0);
    if (end > bytes.length) break;
    if (bytes[at] >> 4 === PUBLISH) {
      const id = bytes.readUInt16BE(body + 2 + bytes.readUInt16BE(body));
      acked = acks.writeUInt32BE(0x4002_0000 + id, acked);
      if (++received % 100 === 0) publish({ seq: received - 1 });
    }
    at = end;
  }
  rest = bytes.subarray(at);
  socket.write(acks.subarray(0, acked));
  // Fewer, larger reads leave the cores to the broker.
  if (chunk.length < 16_384) await sleep(1);
}

function publish(result) {
  const messageId = ((received / 100) % 0xffff) + 1;
  socket.write(generate({ cmd: 'publish', topic: 'results', qos: 1, messageId, payload: JSON.stringify(result) }));
}
