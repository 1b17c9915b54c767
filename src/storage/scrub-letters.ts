/** Dead letters of format 1 quote errors as they were thrown, secrets included. */
import { join } from 'node:path';
import { redactStored } from '../base/redaction.js';
import { disk, writeAtomically } from './disk.js';
import { listIfThere } from './layout.js';
import { decodeFrames, decodeSegmentHeader, encodeFrame, SEGMENT_HEADER } from './segment-format.js';

const ERROR = /(?<="error":")[^"\\]*(?:\\.[^"\\]*)*(?=")/g;

/** Call it before the outbox is opened. An error is padded to its old length, so every letter keeps its place. */
export async function scrubLetters(folder: string): Promise<void> {
  for (const name of (await listIfThere(folder))?.filter((file) => file.endsWith('.log')) ?? []) {
    const path = join(folder, name);
    const { format, count } = decodeSegmentHeader(path, await disk.read(path, 0, SEGMENT_HEADER));
    if (format > 1) continue;
    const stored = await disk.readAll(path);
    const { frames, end } = decodeFrames(stored, SEGMENT_HEADER, count);
    const scrubbed = frames.map((frame) =>
      encodeFrame({ ...frame, bytes: Buffer.from(frame.bytes.toString('latin1').replace(ERROR, hidden), 'latin1') }),
    );
    const bytes = Buffer.concat([stored.subarray(0, SEGMENT_HEADER), ...scrubbed, stored.subarray(end)]);
    if (!bytes.equals(stored)) await writeAtomically(path, bytes);
  }
}

/** It takes and gives one character for each byte. */
function hidden(error: string): string {
  const text = Buffer.from(error, 'latin1').toString();
  const redacted = redactStored(text);
  return redacted === text ? error : Buffer.from(redacted).toString('latin1').padEnd(error.length);
}
