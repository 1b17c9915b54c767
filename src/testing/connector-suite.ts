/** What the suites for sinks and for sources share. They use `node:assert`, and so work with any test runner. */
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConnectorContext, SinkConnector, SourceConnector } from '../connector/define.js';
import { settingsOrThrow } from '../connector/settings.js';
import { evaluateConnector } from '../runtime/load/load-connector.js';
import { compileConnector } from '../runtime/modules/compile.js';
import { silentLogger } from '../telemetry/logger.js';
import { isPlainRecord } from '../workflow/field-reader.js';

/** Register each with your test runner, as in `for (const { name, run } of cases) test(name, run)`. */
export interface SuiteCase {
  name: string;
  /** A case that cannot be tried calls `skip` on the runner's context, which `node:test` and Vitest pass. */
  run(context?: unknown): Promise<void>;
}

/** Gives the reason if the case could not be tried. */
export type Case<H extends Harness> = (fixture: Fixture<H>) => Promise<string | undefined> | Promise<void>;

export const lacks = (key: string): string => `the set-up gives no ${key}`;

/** Compiles a sink's file as the runtime does, so that a test needs no TypeScript loader. */
export async function loadSink(file: string): Promise<SinkConnector> {
  return evaluateConnector('sinks', await compileConnector(resolve(file))) as SinkConnector;
}

/** The same for a source. */
export async function loadSource(file: string): Promise<SourceConnector> {
  return evaluateConnector('sources', await compileConnector(resolve(file))) as SourceConnector;
}

/** A fresh peer for one case: the server, folder or mock that the connector talks to. */
export interface Harness {
  /** As a workflow file would have them. */
  settings?: Record<string, unknown>;
  /** For a connector that takes records of one shape: a different one for each index. Left out: any JSON is tried. */
  record?(index: number): unknown;
  /** Replaces parts of the context that `open` is given. */
  context?: Partial<ConnectorContext>;
  /** It is called when the case is over, after the connector has closed. */
  cleanUp?(): unknown;
}

const PATIENCE_MS = 30_000;

/** What a case has of its harness. */
export interface Fixture<H extends Harness> {
  harness: H;
  /** Read by the connector's schema. */
  settings: object;
  context: ConnectorContext;
  /** The JSON texts of `count` different records, from the index `from` on. */
  payloads(count: number, from?: number): string[];
  /** Runs `work` when the case is over, before what was deferred earlier. */
  defer(work: () => unknown): void;
}

export function suiteOf<H extends Harness>(
  connector: SinkConnector | SourceConnector,
  setUp: () => H | Promise<H>,
  cases: Record<string, Case<H>>,
): SuiteCase[] {
  return Object.entries(cases).map(([name, body]) => ({
    name,
    // Jest and Mocha would take a declared parameter for a `done` callback.
    async run(...[context]: unknown[]) {
      const harness = await setUp();
      const deferred = [(): unknown => harness.cleanUp?.()];
      const broker = { host: '127.0.0.1', port: 0 };
      let untried: unknown;
      try {
        untried = await body({
          harness,
          settings: settingsOrThrow(connector, harness.settings ?? {}),
          context: {
            workflow: 'suite',
            name: 'tested',
            instanceId: 'suite',
            broker,
            log: silentLogger,
            ...harness.context,
          },
          payloads: (count, from = 0) =>
            Array.from({ length: count }, (_, at) =>
              canonicalJson(harness.record ? harness.record(from + at) : from + at),
            ),
          defer: (work) => deferred.unshift(work),
        });
      } finally {
        for (const work of deferred) await work();
      }
      if (typeof untried === 'string') skip(context, name, untried);
    },
  }));
}

function skip(context: unknown, name: string, reason: string): void {
  const runner = Object(context) as { skip?(reason: string): void };
  if (runner.skip) runner.skip(reason);
  else console.warn(`Skipped "${name}": ${reason}.`);
}

/** JSON with sorted keys, since a database may give them back in another order. */
export function canonicalJson(value: unknown): string {
  return JSON.stringify(value, (_key, inner: unknown) =>
    isPlainRecord(inner) ? Object.fromEntries(Object.entries(inner).sort(([a], [b]) => (a < b ? -1 : 1))) : inner,
  );
}

/** Polls, because a harness has no way to say that something has changed. */
export async function eventually(holds: () => unknown, what: string): Promise<void> {
  for (const began = performance.now(); !(await holds()); await sleep(5)) {
    if (performance.now() - began > PATIENCE_MS) throw new Error(`Waited ${PATIENCE_MS / 1000} s in vain for ${what}.`);
  }
}

/** Fails where a call that should end would leave the test hanging. */
export async function inTime<T>(call: Promise<T>, what: string): Promise<T> {
  let ended = false;
  const end = (): void => {
    ended = true;
  };
  call.then(end, end);
  await eventually(() => ended, what);
  return call;
}
