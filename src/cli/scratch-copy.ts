/** Runs a scratch copy of a live workflow, in a child process, for the length of a load test. Both ends are here. */

import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { readAccess } from '../api/access.js';
import { ContraflowError, messageOf, type Problem } from '../base/errors.js';
import { packageFile } from '../base/machine.js';
import { chooseSource, type TargetChoices } from '../loadtest/target.js';
import type { ScratchCopy } from '../runtime/public/handles.js';
import type { ConnectorList } from '../workflow/connector-list.js';
import { fileSettingOf } from '../workflow/connectors.js';
import { Client, type ClientOptions } from './client.js';
import { COPY_COMMAND, DEFAULT_DATA_DIR, DEFAULT_HOST, usageError } from './options.js';

type TargetFlags = ClientOptions & TargetChoices;

/**
 * Gives `work` the flags that point the same test at the copy. It rejects at once if a service reaches for the outside
 * world, or if the copy ends. `stop` gives up a copy that has not started.
 */
export async function withScratchCopy<T>(
  flags: TargetFlags,
  stop: AbortSignal,
  work: (target: TargetFlags) => Promise<T>,
): Promise<T> {
  const client = new Client(flags);
  const live = await client.get<ConnectorList>(['connectors']);
  const choices = choicesFor(live, flags);
  const copy = await new Client({ ...flags, workflow: live.workflow }).get<ScratchCopy>(['scratch-copy'], {
    source: choices.source,
  });
  // Every acknowledgement waits for the disk, so the copy shares the live workflow's where it can.
  const { dataDir = DEFAULT_DATA_DIR } = flags;
  const parent = readAccess(dataDir).url === client.base.origin ? resolve(dataDir) : tmpdir();
  const folder = mkdtempSync(join(parent, 'contraflow-loadtest-'));
  // In a process of its own, as the live one is, and in its own group, so that Ctrl-C leaves it running for the audit.
  const child = fork(packageFile('dist', 'cli.js'), [COPY_COMMAND, folder], {
    execArgv: [],
    detached: true,
    env: { ...process.env, OTEL_SDK_DISABLED: 'true' },
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  });
  const ended = new Promise((done) => child.once('exit', done).once('error', done));
  let started = false;
  try {
    return await new Promise<T>((finish, fail) => {
      const giveUp = (message: string): void => fail(new ContraflowError('UNAVAILABLE', message));
      const stopped = (): unknown => started || giveUp('Stopped before the test began');
      stop.addEventListener('abort', stopped);
      if (stop.aborted) stopped();
      void ended.then(() => giveUp("The scratch copy's process has ended"));
      child.on('message', (message: FromCopy) => {
        if ('problems' in message) return fail(new ContraflowError('BAD_REQUEST', message.problems));
        started = true;
        const address = { url: message.url, token: readAccess(folder).token, dataDir: folder, ca: undefined };
        work({ ...choices, ...address }).then(finish, fail);
      });
      child.send(copy);
    });
  } finally {
    child.kill('SIGKILL');
    await ended;
    rmSync(folder, { recursive: true, force: true });
  }
}

/** The copy has more sources to load and sinks to read than the live workflow, so the choice is made by the live one. */
function choicesFor(live: ConnectorList, flags: TargetFlags): TargetChoices {
  const { name: source } = chooseSource(live, flags);
  const chosen = { source, broker: undefined, resultsFile: undefined };
  const sinks = live.sinks.filter(({ sources }) => sources.includes(source));
  if (flags.resultsFile) {
    const sink = sinks.find(({ path }) => path === resolve(flags.resultsFile as string));
    if (sink) return { ...chosen, sink: sink.name };
    const message = `No sink of "${source}" writes ${flags.resultsFile}, so a scratch copy does not either`;
    throw usageError(message, 'Name a sink with --sink, or add --live.');
  }
  const sink = flags.sink ?? sinks.find(({ topics, path }) => topics ?? path)?.name;
  const byCounts = !sink && !flags.resultsTopic && flags.audit !== 'results';
  return { ...chosen, sink, audit: byCounts ? 'counts' : flags.audit };
}

type FromCopy = { url: string } | { problems: Problem[] };

const OUTSIDE_HINT =
  'A scratch copy keeps made-up vehicles from the outside world. To load this service, point a runtime at a test system and add --live.';

/** The child process. It clears up and ends when its parent disconnects or dies. */
export async function runCopy(folder: string): Promise<never> {
  const tell = (message: FromCopy): void => void process.send?.(message, undefined, undefined, () => {});
  // Nothing in it is worth draining.
  process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  for (const event of ['disconnect', 'SIGTERM', 'SIGINT'] as const) process.on(event, () => process.exit());
  if (!process.connected) process.exit();
  // The process that sends the load needs none of these.
  const [{ freePort, serve, tuneGarbageCollection }, { createLogger }, { confineServices }] = await Promise.all([
    import('./serve.js'),
    import('../telemetry/create-logger.js'),
    import('../runtime/modules/seal.js'),
  ]);
  confineServices(({ what, place }) =>
    tell({ problems: [{ message: `a service ${what}`, place, hint: OUTSIDE_HINT }] }),
  );
  try {
    const [{ spec, bundles, tables }] = (await once(process, 'message')) as [ScratchCopy];
    spec.broker.port = await freePort(DEFAULT_HOST);
    for (const sink of Object.values(spec.sinks)) {
      const setting = fileSettingOf('sinks', sink);
      if (setting) Reflect.set(sink, setting, join(folder, Reflect.get(sink, setting)));
    }
    for (const [name, table] of Object.entries(spec.tables ?? {})) {
      const path = join(folder, Reflect.get(table, 'path'));
      writeFileSync(path, JSON.stringify(tables[name]));
      Reflect.set(table, 'path', path);
    }
    tuneGarbageCollection();
    // A start compiles services from their files, which may have been edited or be elsewhere. A change takes bundles.
    const workflows = [{ ...spec, services: {}, sinks: {} }];
    const log = createLogger('error');
    const { runtime, url } = await serve({ workflows, dataDir: folder, log, host: DEFAULT_HOST, port: 0 });
    await runtime.workflow().apply({ spec, bundles }, { trial: false });
    tell({ url });
  } catch (error) {
    const problems = error instanceof ContraflowError ? error.problems : [{ message: messageOf(error) }];
    tell({ problems: problems.map((it) => ({ ...it, message: `the scratch copy did not start: ${it.message}` })) });
  }
  return new Promise(() => {});
}
