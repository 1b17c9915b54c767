/**
 * Records per CPU second of eight queries, each beside the same job written with the operators. BENCH_RECORDS,
 * BENCH_ROUNDS and BENCH_JOBS shorten it. BENCH_PROFILE=FOLDER leaves CPU profiles there, the module's before the query's.
 */
import assert from 'node:assert/strict';
import { contraflowJob, type FileJob, measure, writeInput } from '../peers/file-run.js';
import { chosen, number } from '../peers/settings.js';
import { moduleOf, type QueryJob, queryJobs, VANS_CSV } from '../support/query-jobs.js';
import { percentile, report } from '../support/report.js';

const ROUNDS = number('BENCH_ROUNDS', 3);

function formsOf({ sql, modules, hasTable }: QueryJob): [byHand: FileJob, query: FileJob] {
  const tables = hasTable && { vans: { type: 'file', path: './vans.csv', key: 'id' } };
  const files: Record<string, string> = { 'vans.csv': VANS_CSV };
  const services: Record<string, object> = {};
  let from = 'fixes';
  for (const [name, body] of Object.entries(modules)) {
    files[`${name}.ts`] = moduleOf(body);
    services[name] = { from, module: `./${name}.ts`, tables: tables && ['vans'] };
    from = name;
  }
  return [contraflowJob({ services, tables }, files), contraflowJob({ services: { job: { sql } }, tables }, files)];
}

const input = writeInput('fixes', number('BENCH_RECORDS', 1_000_000));
for (const name of chosen('BENCH_JOBS', Object.keys(queryJobs))) {
  const [byHand, query] = formsOf(queryJobs[name]);
  const [rates, ratios]: number[][] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    const [theirs, ours] = [await measure(byHand, input), await measure(query, input)];
    assert.deepEqual(ours.results, theirs.results);
    rates.push(ours.perCpuSecond);
    ratios.push(ours.perCpuSecond / theirs.perCpuSecond);
  }
  report(`${name}, the query`, percentile(rates, 0.5), 'records a CPU second');
  const rounds = ratios.map((ratio) => ratio.toFixed(2)).join(', ');
  report(`${name}, against the module (${rounds})`, percentile(ratios, 0.5), 'times', { atLeast: 1 });
}
