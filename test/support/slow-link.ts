import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';

export interface SlowLinkOptions {
  roundTripMs?: number;
  /** How many round trips a new connection takes before its first byte leaves. TCP needs one. */
  handshakes?: number;
  /** Towards the server. */
  bytesPerSecond?: number;
  /** Changes what the server sends, in place. */
  edit?(chunk: Buffer): void;
  /** Changes what the client sends, in place. */
  editRequest?(chunk: Buffer): void;
}

const SEGMENT_BYTES = 500;

/** A loopback TCP proxy that buffers without limit, as a mobile network nearly does. */
export async function slowLink(port: number, options: SlowLinkOptions) {
  const { roundTripMs = 0, handshakes = 1, bytesPerSecond, edit, editRequest } = options;
  const sockets: Socket[] = [];
  function carry(from: Socket, to: Socket, speed = Infinity, change?: SlowLinkOptions['edit']) {
    let freeAt = performance.now() + handshakes * roundTripMs;
    let queue = Promise.resolve();
    const later = (bytes: number, act: () => void) => {
      freeAt = Math.max(freeAt, performance.now()) + (1000 * bytes) / speed;
      const due = freeAt + roundTripMs / 2;
      queue = queue.then(async () => {
        const ms = due - performance.now();
        if (ms > 0 && !to.destroyed) await new Promise((resolve) => setTimeout(resolve, ms));
        act();
      });
    };
    from.on('data', (chunk: Buffer) => {
      change?.(chunk);
      for (let at = 0; at < chunk.length; at += SEGMENT_BYTES) {
        const segment = chunk.subarray(at, at + SEGMENT_BYTES);
        later(segment.length, () => to.write(segment));
      }
    });
    from.on('close', () => later(0, () => to.end())).on('error', () => {});
  }
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port, host: '127.0.0.1', noDelay: true });
    sockets.push(near, far);
    carry(near, far, bytesPerSecond, editRequest);
    carry(far, near, undefined, edit);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { port: (server.address() as AddressInfo).port, connections: () => sockets.length / 2 };
}
