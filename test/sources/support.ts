import '../../src/app/connectors.js';
import { createDecoder } from '../../src/formats/decoder.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { EntryCursor, EntryKind, writeEntry } from '../../src/storage/entries.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { createFileSource } from '../support/connectors.js';

export const context = { workflow: 'w', name: 'n', instanceId: 'i', broker: { host: '', port: 0 }, log: silentLogger };
export const NOW = 1_800_000_000_000;

export async function readBlocks(path, format, position?) {
  const blocks = [];
  for await (const block of createFileSource({ type: 'file', path, format }, context).read(position))
    blocks.push(block);
  return blocks;
}

export const messagesOf = (blocks) => blocks.flatMap((block) => block.messages);

/** Passes messages through the journal's encoding and a decoder, as the runtime does. */
export function decode(spec, messages, warn?) {
  const decoder = createDecoder({ type: 'file', format: 'json', ...spec });
  const writer = new ByteWriter();
  for (const message of messages) writeEntry(writer, EntryKind.message, 0, message, NOW);
  const result = { records: [], times: [], skipped: [], dead: [] };
  const output = {
    record(value, time) {
      result.records.push(value);
      result.times.push(time);
    },
    skip: (reason) => result.skipped.push(reason),
    warn,
  };
  for (const entry = new EntryCursor(writer.bytes()); entry.next(); ) {
    try {
      if (entry.fault !== undefined) throw new Error(entry.fault);
      decoder(entry, output);
    } catch (error) {
      result.dead.push({ line: entry.line, reason: error.message });
    }
  }
  return result;
}

export async function readFile(path, spec) {
  return decode(spec, messagesOf(await readBlocks(path, spec.format)));
}
