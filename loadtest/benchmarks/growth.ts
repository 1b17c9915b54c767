/**
 * CPU for each record and service with ten times the vehicles, and with ten times the keyed counts side by side.
 * BENCH_VEHICLES, BENCH_RATES, BENCH_SECONDS (of a spell) and BENCH_ROUNDS shorten it.
 */
import { contraflow } from '../peers/contraflow.js';
import { jobs } from '../peers/jobs.js';
import { alternate, type Engine, startRig, withRigs } from '../peers/rig.js';
import { number } from '../peers/settings.js';
import { cpuMs } from '../support/process.js';
import { report } from '../support/report.js';

const VEHICLES = number('BENCH_VEHICLES', 10_000);
const RATE = number('BENCH_RATES', 8000);
const SECONDS = number('BENCH_SECONDS', 5);
const ROUNDS = number('BENCH_ROUNDS', 2);
const SERVICES = 3;

const counts = (copies: number): Engine => ({
  ...contraflow({ copies }),
  expected: (input) => jobs.count.expected(input).flatMap((result) => Array(copies).fill(result)),
});
const shapes = [
  { vehicles: VEHICLES, services: SERVICES },
  { vehicles: VEHICLES * 10, services: SERVICES },
  { vehicles: VEHICLES, services: SERVICES * 10 },
];

const starts = shapes.map(
  ({ vehicles, services }) =>
    () =>
      startRig(counts(services), 'count', vehicles),
);
await withRigs(starts, async (rigs) => {
  // Enough for nine in ten of the larger fleet to have state.
  await alternate(rigs.slice(0, 2), 1, VEHICLES * 24, RATE * 5);
  await rigs[2].run(VEHICLES * 5, RATE);
  // Waiting time counts too, since the checkpoint of one turn may fall in another's.
  const before = rigs.map(({ pid }) => cpuMs(pid));
  const spells = await alternate(rigs, ROUNDS, RATE * SECONDS, RATE);
  const costs = shapes.map(({ services }, index) => {
    const records = spells[index].reduce((sum, { count }) => sum + count, 0);
    return (1000 * (cpuMs(rigs[index].pid) - before[index])) / records / services;
  });
  for (const [index, { vehicles, services }] of shapes.entries()) {
    report(
      `${vehicles.toLocaleString('en-US')} vehicles, ${services} services`,
      costs[index],
      'µs a record and service',
    );
  }
  report('ten times the vehicles', costs[1] / costs[0], 'times the cost', { under: 1.5 });
  report('ten times the services', costs[2] / costs[0], 'times the cost', { under: 1.5 });
});
