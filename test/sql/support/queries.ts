/** Plans and runs queries in this thread. */

import { testService } from 'contraflow/testing';
import { type Catalogue, type Input, parseQuery, planQuery } from '../../../src/sql/plan/planner.js';
import { serviceOf } from '../../../src/sql/run/service.js';

export const TIMED: Input = { kind: 'source', time: ['time'] };

export interface Setting extends Partial<Catalogue> {
  /** Left out: the sources `a` and `b`, and the table `t`. */
  inputs?: Record<string, Input>;
  tables?: Record<string, object[]>;
  functions?: Record<string, unknown>;
  ttl?: string;
}

export const INPUTS: Record<string, Input> = { a: TIMED, b: TIMED, t: { kind: 'table', key: 'id' } };

export async function plan(text: string, { inputs = INPUTS, functions, ...rest }: Setting = {}) {
  return planQuery(await parseQuery(text), {
    names: Object.keys(inputs),
    inputOf: (name) => (Object.hasOwn(inputs, name) ? inputs[name] : undefined),
    hasFunctions: functions !== undefined,
    final: false,
    allowedLatenessMs: 0,
    ...rest,
  });
}

export async function startQuery(text: string, setting: Setting = {}) {
  const planned = await plan(text, setting);
  const { functions = {}, tables = {} } = setting;
  const driver = testService<object, Record<string, unknown>>(serviceOf(planned.query, functions, 'first'), {
    params: { allowedLateness: `${setting.allowedLatenessMs ?? 0}ms`, ttl: setting.ttl },
    tables: Object.fromEntries(planned.tables.map((name) => [name, tables[name] ?? []])),
  });
  let swaps = 0;
  const swap = async (next: string) =>
    driver.swap(serviceOf((await plan(next, setting)).query, functions, `swap ${++swaps}`));
  return { ...planned, driver, swap };
}

/** Sends all of each input in turn, and ends them. */
export async function runQuery(text: string, records: Record<string, object[]>, setting: Setting = {}) {
  const { driver, inputs } = await startQuery(text, setting);
  for (const input of inputs) await driver.send(records[input], { input });
  await driver.end();
  return driver;
}
