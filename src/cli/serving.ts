/** What `run` and `node` share: their options, and serving until a signal. */
import type { Command } from 'commander';
import { DEFAULT_RATE_LIMIT } from '../api/rate-limit.js';
import { ROLES, TOKEN_VARIABLES } from '../api/tokens.js';
import { ContraflowError } from '../base/errors.js';
import type { Identity } from '../base/listening.js';
import type { LogLevel } from '../telemetry/create-logger.js';
import type { Logger } from '../telemetry/logger.js';
import { tuneGarbageCollection } from './garbage.js';
import {
  DEFAULT_DATA_DIR,
  DEFAULT_HOST,
  DEFAULT_PORT,
  logLevelOption,
  portNumber,
  positiveDuration,
  wholeNumber,
} from './options.js';
import type { Served, ServeOptions } from './serve.js';
import { whenAborted } from './signals.js';

export interface ServingOptions {
  port?: number;
  host: string;
  tlsCert?: string;
  tlsKey?: string;
  rateLimit: number;
  dataDir: string;
  workers?: number;
  workerMemory?: number;
  stallTimeout?: number;
  logLevel: LogLevel;
}

export function withServingOptions(command: Command): Command {
  return command
    .option('--port <n>', `the API's port; 0 takes a free one (default: ${DEFAULT_PORT})`, portNumber)
    .option('--host <address>', 'where the API listens', DEFAULT_HOST)
    .option('--tls-cert <file>', "the API's certificate, in PEM form; it then speaks only HTTPS")
    .option('--tls-key <file>', "the certificate's private key")
    .option('--rate-limit <n>', 'the most API requests a second for each token', wholeNumber(1), DEFAULT_RATE_LIMIT)
    .option('--data-dir <dir>', 'where journals, state and the tokens are kept', DEFAULT_DATA_DIR)
    .option('--workers <n>', 'the most threads for one workflow (default: one a core)', wholeNumber(1))
    .option(
      '--worker-memory <mb>',
      'the most heap for one worker thread, in MB (default: half the memory, up to 4096)',
      wholeNumber(32),
    )
    .option('--stall-timeout <duration>', 'how long one record may block a worker (default: 10s)', positiveDuration)
    .addOption(logLevelOption());
}

export async function startServing(
  options: ServingOptions,
  what: Pick<ServeOptions, 'workflows' | 'orFreePort' | 'cluster'>,
): Promise<Served & { log: Logger }> {
  const { port, host, dataDir, workers, rateLimit } = options;
  const [{ createLogger }, { serve }] = await Promise.all([
    import('../telemetry/create-logger.js'),
    import('./serve.js'),
  ]);
  // Not sooner: once a flag has changed, Node's own modules load without their compiled cache.
  tuneGarbageCollection();
  const log = createLogger(options.logLevel);
  const served = await serve({
    ...what,
    dataDir,
    workers,
    workerMemoryMb: options.workerMemory,
    stallMs: options.stallTimeout,
    log,
    host,
    port: port ?? DEFAULT_PORT,
    tokens: Object.fromEntries(ROLES.map((role) => [role, process.env[TOKEN_VARIABLES[role]] || undefined])),
    tls: tlsFiles(options),
    rateLimit,
  });
  log.info({ url: served.url, dataDir }, 'The API is listening');
  log.info({ dashboard: `${served.url}/` }, '`contraflow dashboard` prints a link that signs in');
  return { ...served, log };
}

export async function serveUntilStopped(
  { runtime, stop, log }: Served & { log: Logger },
  stopping: AbortSignal,
): Promise<void> {
  try {
    await Promise.race([runtime.finished, whenAborted(stopping)]);
  } catch (error) {
    // Other workflows still drain, and the first failure is the one to report.
    await Promise.allSettled([stop()]);
    throw error;
  }
  if (stopping.aborted) log.info({}, 'Draining; a second signal exits at once');
  await stop();
}

function tlsFiles({ tlsCert: cert, tlsKey: key }: ServingOptions): Identity | undefined {
  if (cert === undefined && key === undefined) return undefined;
  if (cert && key) return { cert, key };
  throw new ContraflowError('BAD_REQUEST', 'TLS needs both --tls-cert and --tls-key');
}
