/** The process that runs a scratch copy. It clears up and ends when its parent lets go of it, or dies. */
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { DEFAULT_RATE_LIMIT } from '../../api/rate-limit.js';
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { confineServices } from '../../runtime/modules/confinement.js';
import type { ScratchCopy } from '../../runtime/public/handles.js';
import { createLogger } from '../../telemetry/create-logger.js';
import { tuneGarbageCollection } from '../garbage.js';
import { DEFAULT_HOST } from '../options.js';
import { serve } from '../serve.js';

export type FromCopy = { url: string } | { problems: Problem[] };

const OUTSIDE_HINT =
  'A scratch copy keeps made-up vehicles from the outside world. To load this service, point a runtime at a test system and add --live.';

export async function runCopy(folder: string): Promise<never> {
  const tell = (message: FromCopy): void => void process.send?.(message, undefined, undefined, () => {});
  // Nothing in it is worth draining.
  process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  for (const event of ['disconnect', 'SIGTERM', 'SIGINT'] as const) process.on(event, () => process.exit());
  if (!process.connected) process.exit();
  confineServices(({ what, place }) =>
    tell({ problems: [{ message: `a service ${what}`, place, hint: OUTSIDE_HINT }] }),
  );
  try {
    const [copy] = await once(process, 'message');
    tell({ url: await start(copy, folder) });
  } catch (error) {
    const problems = error instanceof ContraflowError ? error.problems : [{ message: messageOf(error) }];
    tell({ problems: problems.map((it) => ({ ...it, message: `the scratch copy did not start: ${it.message}` })) });
  }
  return new Promise(() => {});
}

async function start({ spec, bundles }: ScratchCopy, folder: string): Promise<string> {
  spec.broker.port = await freePort();
  for (const sink of Object.values(spec.sinks)) if (sink.type === 'file') sink.path = join(folder, sink.path);
  tuneGarbageCollection();
  // A start compiles services from their files, which may have been edited or be elsewhere. A change takes bundles.
  const bare = { ...spec, services: {}, sinks: {} };
  const listening = { host: DEFAULT_HOST, port: 0, rateLimit: DEFAULT_RATE_LIMIT };
  const { runtime, url } = await serve({
    workflows: [bare],
    dataDir: folder,
    log: createLogger('error'),
    ...listening,
  });
  await runtime.workflow().apply({ spec, bundles }, { trial: false });
  return url;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, DEFAULT_HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
