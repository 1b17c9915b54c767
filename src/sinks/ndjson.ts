import type { OutputRecord } from '../storage/output-records.js';

export const LF = 0x0a;

export function toLines(records: OutputRecord[]): Buffer {
  const payloads = records.map((record) => record.payload);
  const lines = Buffer.allocUnsafe(payloads.reduce((size, payload) => size + payload.length + 1, 0));
  let at = 0;
  for (const payload of payloads) {
    lines.set(payload, at);
    at += payload.length;
    lines[at++] = LF;
  }
  return lines;
}
