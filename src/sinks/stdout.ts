import type { Writable } from 'node:stream';
import { ContraflowError } from '../base/errors.js';
import type { ConnectorContext, Sink } from '../connector/connector.js';
import { toLines } from '../formats/encoder.js';
import { printableLines } from '../telemetry/printable.js';
import type { StdoutSinkSpec } from '../workflow/spec.js';

const READER_GONE = ['EPIPE', 'EOF', 'ECONNRESET', 'ERR_STREAM_DESTROYED'];

/** The write's callback gets the same error. This listener only keeps it from ending the process. */
function ignoreError(): void {}

/** Writes NDJSON. A write resolves once the reader has room for it, so a slow reader leaves the rest in the outbox. */
export function createStdoutSink(
  _spec: StdoutSinkSpec,
  _context: ConnectorContext,
  output: Writable & { isTTY?: boolean } = process.stdout,
): Sink {
  let abandonWrite: (() => void) | undefined;
  return {
    async open() {
      if (!output.listeners('error').includes(ignoreError)) output.on('error', ignoreError);
      return undefined;
    },
    write: (records) =>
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
