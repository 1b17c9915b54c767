// Just enough MQTT 3.1.1 for the peers that show a floor: no packet objects, no keepalive, no error handling.
import { once } from 'node:events';
import { connect } from 'node:net';
import { generate } from 'mqtt-packet';

const PUBLISH = 3;
let published = 0;

export async function connectRaw(clientId, topic) {
  const socket = connect({ host: '127.0.0.1', port: Number(process.argv[2]), noDelay: true });
  socket.write(generate({ cmd: 'connect', clientId, keepalive: 0 }));
  await once(socket, 'readable');
  if (topic) socket.write(generate({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic, qos: 1 }] }));
  return socket;
}

export function resultFrame(payload) {
  return generate({ cmd: 'publish', topic: 'results', qos: 1, messageId: (published++ % 0xffff) + 1, payload });
}

/** Gives a function that takes each chunk of a socket, passes on its payloads, and returns their acknowledgements. */
export function slicer(onPayload) {
  let rest = Buffer.alloc(0);
  return (chunk) => {
    const bytes = rest.length > 0 ? Buffer.concat([rest, chunk]) : chunk;
    const acks = Buffer.allocUnsafe(bytes.length >> 4);
    let [at, acked] = [0, 0];
    // No frame here needs more than two bytes for its length, and none is shorter than four in all.
    while (at + 4 <= bytes.length) {
      const long = bytes[at + 1] > 0x7f;
      const body = at + (long ? 3 : 2);
      const end = body + (bytes[at + 1] & 0x7f) + (long ? bytes[at + 2] << 7 : 0);
      if (end > bytes.length) break;
      if (bytes[at] >> 4 === PUBLISH) {
        const idAt = body + 2 + bytes.readUInt16BE(body);
        acked = acks.writeUInt32BE(0x4002_0000 + bytes.readUInt16BE(idAt), acked);
        onPayload(bytes, idAt + 2, end);
      }
      at = end;
    }
    rest = bytes.subarray(at);
    return acks.subarray(0, acked);
  };
}
