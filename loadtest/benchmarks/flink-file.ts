/**
 * Records per CPU second of the whole process, for the keyed window on an NDJSON file: as a module, as a query and on
 * Flink. BENCH_RECORDS and BENCH_ROUNDS shorten it. BENCH_PROFILE=FOLDER runs the query alone, and leaves CPU profiles there.
 */
import assert from 'node:assert/strict';
import { contraflowJob, type FileJob, type Input, measure, resultsOf, writeInput } from '../peers/file-run.js';
import { type Flink, flinkOrSkip } from '../peers/flink/cluster.js';
import { canonical, fixes, type JobName, jobs, WINDOW_MS } from '../peers/jobs.js';
import { number } from '../peers/settings.js';
import { percentile, report } from '../support/report.js';

const RECORDS = number('BENCH_RECORDS', 1_500_000);
const ROUNDS = number('BENCH_ROUNDS', 3);
const CHECKED_RECORDS: Record<JobName, number> = { filter: 25_000, count: 25_000, window: 25_000, heavy: 1000 };
const FLINK_WARM_UPS = 2;
const UNIT = 'records a CPU second';

const asModule = (job: JobName): FileJob =>
  contraflowJob({ services: { job: { from: ['fixes'], module: './job.ts' } } }, { 'job.ts': jobs[job].service });

const sql = `
  SELECT floor(lat * 100) || ':' || floor(lon * 100) AS cell, window_start AS start, count(*) AS n, avg(speed) AS speed
  FROM TUMBLE(fixes, time, INTERVAL '${WINDOW_MS} milliseconds')
  GROUP BY cell, window_start`;
const asQuery = contraflowJob({ services: { job: { sql } } });

async function checkEveryJob(forms: ((job: JobName) => FileJob)[]): Promise<void> {
  for (const [job, records] of Object.entries(CHECKED_RECORDS) as [JobName, number][]) {
    const input = writeInput(job, records);
    const expected = canonical(jobs[job].expected(fixes(records)));
    for (const form of forms) assert.deepEqual(await resultsOf(form(job), input), expected);
    console.log(`  ${job}: both give the ${expected.length} expected results`);
  }
}

function windowTimer(input: Input): (job: FileJob) => Promise<number> {
  const expected = canonical(jobs.window.expected(fixes(input.records)));
  return async (job) => {
    const { results, perCpuSecond } = await measure(job, input);
    assert.deepEqual(results, expected);
    return Math.round(perCpuSecond);
  };
}

async function compare(cluster: Flink): Promise<void> {
  let compilingMs = 0;
  const onFlink =
    (job: JobName): FileJob =>
    (...run) => ({ pid: cluster.pid, done: cluster.run(job, ...run).then((ms) => (compilingMs = ms)) });
  await checkEveryJob([asModule, onFlink]);
  const input = writeInput('timed', RECORDS);
  const rateOf = windowTimer(input);
  for (let run = 0; run < FLINK_WARM_UPS; run++) await resultsOf(onFlink('window'), input);
  const rounds: number[][] = [];
  for (let round = 1; round <= ROUNDS; round++) {
    const rates = [await rateOf(asModule('window')), await rateOf(asQuery), await rateOf(onFlink('window'))];
    rounds.push(rates);
    const jit = `its JIT ran for ${compilingMs} ms of the whole job`;
    console.log(`  round ${round}: module ${rates[0]}, query ${rates[1]}, Flink ${rates[2]} (${jit})`);
  }
  await cluster.end();
  const [module, query, flink] = [0, 1, 2].map((form) =>
    percentile(
      rounds.map((rates) => rates[form]),
      0.5,
    ),
  );
  report('The module, median', module, UNIT);
  report('The query, median', query, UNIT);
  report('Flink, median', flink, UNIT);
  report('The module against Flink', (100 * module) / flink, '%', { atLeast: 60 });
  report('The query against Flink', (100 * query) / flink, '%', { atLeast: 100 });
}

if (process.env.BENCH_PROFILE)
  report('The query, profiled', await windowTimer(writeInput('timed', RECORDS))(asQuery), UNIT);
else await compare(flinkOrSkip());
