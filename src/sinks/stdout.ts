import type { Writable } from 'node:stream';
import { ContraflowError } from '../errors.js';
import type { ConnectorContext, Sink } from '../runtime/connectors.js';
import { printableLines } from '../telemetry/printable.js';
import type { StdoutSinkSpec } from '../workflow/spec.js';
import { toLines } from './ndjson.js';

const READER_GONE = ['EPIPE', 'EOF', 'ECONNRESET', 'ERR_STREAM_DESTROYED'];

/** The write's callback gets the same error. This listener only keeps it from ending the process. */
function ignoreError(): void {}

/** Writes NDJSON. A write resolves once the reader has room for it, so a slow reader leaves the rest in the outbox. */
export function createStdoutSink(
  _spec: StdoutSinkSpec,
  context: ConnectorContext,
  output: Writable & { isTTY?: boolean } = process.stdout,
): Sink {
  let isReaderGone = false;
  let abandonWrite: (() => void) | undefined;
  return {
    async open() {
      if (!output.listeners('error').includes(ignoreError)) output.on('error', ignoreError);
      return undefined;
    },
    write: (records) =>
      new Promise((resolve, reject) => {
        if (isReaderGone) return resolve(undefined);
        const fail = (cause: string): void =>
          reject(new ContraflowError('SINK_FAILED', `Cannot write to standard output: ${cause}`));
        abandonWrite = () => fail('the sink closed while its reader was not reading');
        const lines = toLines(records);
        // JSON leaves some control characters as they are, and a terminal would obey them.
        output.write(
          output.isTTY ? printableLines(lines.toString()) : lines,
          (error?: NodeJS.ErrnoException | null) => {
            abandonWrite = undefined;
            if (error && !READER_GONE.includes(error.code ?? '')) return fail(error.message);
            if (error) {
              // As after `| head`. The reader cannot come back, so retrying would only keep the run from ending.
              isReaderGone = true;
              context.log.warn({ sink: context.name }, 'Standard output was closed; further records are discarded');
            }
            resolve(undefined);
          },
        );
      }),
    async close() {
      abandonWrite?.();
    },
  };
}
