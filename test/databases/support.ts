import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { connectSink } from '../../src/connector/connect.js';
import { silentLogger } from '../../src/telemetry/logger.js';

/** Runs SQL in the stock `sqlite3` program, which shares no code in memory with the sink. */
export function sqlite3(path: string, sql: string) {
  const options = { encoding: 'utf8', stdio: 'pipe', maxBuffer: 2 ** 26 } as const;
  return JSON.parse(execFileSync('sqlite3', ['-json', '-cmd', '.timeout 20000', path, sql], options) || '[]');
}

/** An empty database, as the cases that both sinks share see it. */
export interface TestDatabase {
  connector: unknown;
  settings: Record<string, unknown>;
  query(sql: string): Promise<Record<string, unknown>[]>;
}

/** Opens a sink as the runtime does. Its table is `t`, unless `settings` say otherwise. */
export async function openSink(database: TestDatabase, settings = {}, mark?: string) {
  const [logged, warnings] = [[], []];
  const log = { ...silentLogger, warn: (facts, message) => logged.push({ ...facts, message }) };
  const warn = (...given) => warnings.splice(0, warnings.length, ...given);
  const all = { table: 't', timeout: 30_000, ...database.settings, ...settings };
  const sink = connectSink(database.connector, all, { instanceId: randomUUID(), workflow: 'fleet', name: 'db', log });
  onTestFinished(() => sink.close());
  let next = 0;
  return {
    mark: await sink.open(mark),
    logged,
    warnings,
    close: () => sink.close(),
    /** Gives the causes of refusals, by position. Left out, `position` follows the last write. */
    async write(values: unknown[], position = next, tagOf = (_position: number) => 'a') {
      const records = values.map((value, at) => ({
        id: `${position + at}~${tagOf(position + at)}`,
        route: '',
        payload: Buffer.from(JSON.stringify(value)),
      }));
      const refused = {};
      const rejectForGood = (record, cause) => Object.assign(refused, { [position + records.indexOf(record)]: cause });
      await sink.write(records, { position, rejectForGood, warn });
      next = position + values.length;
      return refused;
    },
  };
}

export const range = (from: number, to: number) => Array.from({ length: to - from }, (_, at) => from + at);
export const numbered = (from: number, to: number) => range(from, to).map((n) => ({ n }));
export const numbersIn = async ({ query }: TestDatabase, table = 't') =>
  (await query(`SELECT n FROM ${table} ORDER BY n`)).map(({ n }) => n);
