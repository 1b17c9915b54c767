/** Publishes fixes at QoS 1. It shares the cores with what it measures, so it encodes first and then only writes. */
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { generate } from 'mqtt-packet';
import { fixAt } from './jobs.js';

const LONGEST_FRAME = 200;
const ACK_BYTES = 4;
/** Fewer than there are packet ids, so that none is used twice at once. */
const MOST_UNACKNOWLEDGED = 60_000;

export interface Frames {
  bytes: Buffer;
  /** Where each frame starts, and then where the last one ends. */
  offsets: Uint32Array;
}

export function encodeFixes(from: number, count: number, vehicles: number): Frames {
  const bytes = Buffer.allocUnsafe(count * LONGEST_FRAME);
  const offsets = new Uint32Array(count + 1);
  for (let index = 0; index < count; index++) {
    const fix = fixAt(from + index, vehicles);
    const [topic, payload] = [`fleet/${fix.vehicle}`, JSON.stringify(fix)];
    // Always between 128 and 16,383, which MQTT writes in two bytes.
    const length = 4 + topic.length + payload.length;
    let at = bytes.writeUInt8(0x32, offsets[index]);
    at = bytes.writeUInt8(0x80 | (length & 0x7f), at);
    at = bytes.writeUInt8(length >> 7, at);
    at = bytes.writeUInt16BE(topic.length, at);
    at += bytes.write(topic, at, 'latin1');
    at = bytes.writeUInt16BE((fix.seq % 0xffff) + 1, at);
    offsets[index + 1] = at + bytes.write(payload, at, 'latin1');
  }
  return { bytes, offsets };
}

export interface Publisher {
  /** About once a millisecond, writes the frames that are due. It waits for the broker, but never for a subscriber. */
  send(frames: Frames, rate: number): Promise<void>;
  close(): void;
}

export async function connectPublisher(port: number): Promise<Publisher> {
  const socket = connect({ host: '127.0.0.1', port, noDelay: true });
  socket.write(generate({ cmd: 'connect', clientId: 'generator', keepalive: 0 }));
  await once(socket, 'data');
  let unacknowledged = 0;
  socket.on('data', (acks) => {
    unacknowledged -= acks.length / ACK_BYTES;
  });
  return {
    async send({ bytes, offsets }, rate) {
      const started = performance.now();
      const count = offsets.length - 1;
      for (let sent = 0; sent < count; ) {
        await sleep(1);
        if (socket.destroyed) throw new Error('The broker closed the connection');
        const due = (rate * (performance.now() - started)) / 1000;
        const next = Math.floor(Math.min(count, due, sent + MOST_UNACKNOWLEDGED - unacknowledged));
        if (next <= sent) continue;
        socket.write(bytes.subarray(offsets[sent], offsets[next]));
        unacknowledged += next - sent;
        sent = next;
      }
    },
    close: () => void socket.destroy(),
  };
}
