/** The stdout sink. */

import type { Writable } from 'node:stream';
import { ContraflowError } from '../base/errors.js';
import { printableLines } from '../base/redaction.js';
import { type BytesWriter, defineSink } from '../connector/define.js';
import { toLines } from '../formats/encoder.js';
import { sinkKeys } from '../workflow/schema/nodes.js';
import { mapping } from '../workflow/schema/values.js';

export const stdoutSink = defineSink({
  description: 'Prints each record as a line of JSON.',
  settings: mapping(sinkKeys('stdout')),
  open: () => lineWriter(process.stdout),
});

const READER_GONE = ['EPIPE', 'EOF', 'ECONNRESET', 'ERR_STREAM_DESTROYED'];

/** The write's callback gets the same error. This listener only keeps it from ending the process. */
function ignoreError(): void {}

/** Writes NDJSON. A write resolves once the reader has room for it, so a slow reader leaves the rest in the outbox. */
export function lineWriter(output: Writable & { isTTY?: boolean }): BytesWriter {
  let abandonWrite: (() => void) | undefined;
  if (!output.listeners('error').includes(ignoreError)) output.on('error', ignoreError);
  return {
    writeBytes: (records) =>
      new Promise((resolve, reject) => {
        const fail = (cause: string): void =>
          reject(new ContraflowError('SINK_FAILED', `Cannot write to standard output: ${cause}`));
        abandonWrite = () => fail('the sink closed while its reader was not reading');
        const lines = toLines(records);
        // JSON leaves some control characters as they are, and a terminal would obey them.
        output.write(
          output.isTTY ? printableLines(lines.toString()) : lines,
          (error?: NodeJS.ErrnoException | null) => {
            abandonWrite = undefined;
            if (error) fail(READER_GONE.includes(error.code ?? '') ? 'its reader has closed it' : error.message);
            else resolve(undefined);
          },
        );
      }),
    async close() {
      abandonWrite?.();
    },
  };
}
