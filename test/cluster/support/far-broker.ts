import { inject } from 'vitest';
import { slowLink } from '../../support/slow-link.js';

/** The shared broker's address behind a slow link. Its answers name that address too, or clients would go round it. */
export async function farBroker(roundTripMs: number, editRequest?: (chunk: Buffer) => void): Promise<string> {
  const [host, port] = inject('kafka').split(':');
  const advertised = Buffer.from(`${host}\0\0\0\0`);
  advertised.writeUInt32BE(Number(port), host.length);
  const link = await slowLink(Number(port), {
    roundTripMs,
    // As TCP and TLS take.
    handshakes: 3,
    editRequest,
    edit(chunk) {
      for (let at = chunk.indexOf(advertised); at >= 0; at = chunk.indexOf(advertised, at + 1)) {
        chunk.writeUInt32BE(link.port, at + host.length);
      }
    },
  });
  return `${host}:${link.port}`;
}
