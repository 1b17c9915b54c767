import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, it } from 'vitest';
import { cli, startRun } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { project } from './fixtures.js';

const city = resolve('configs/city-problem.json');

it('plans a problem file, as a table and as JSON', async () => {
  const { stdout } = await cli(['plan', city, '--scheduler', 'baseline']);
  expect(stdout).toMatch(/vehicle-detection +11 +12 +depot: 2 × rack/);
  const plan = JSON.parse((await cli(['plan', city, '--scheduler', 'baseline', '--scale', '2', '--json'])).stdout);
  expect(plan.services['vehicle-detection']).toMatchObject({ cloud: 'depot', vms: Array(4).fill('rack'), need: 22 });
  // Seven racks and a huge; 5 MB/s come from the cloud, and 2.72 go to it.
  expect(plan.centsPerSecond).toBeCloseTo(7 * 0.0045 + 0.02 + 5 * 0.009 + 2.72 * 0.002, 9);
});

it('refuses a plan over budget, an unknown scheduler, and to save over a file', async () => {
  const tight = JSON.stringify({ ...JSON.parse(readFileSync(city, 'utf8')), budget: 0.001 });
  const cwd = scratch({ 'tight.json': tight });
  for (const [args, message] of [
    [['tight.json', '--scheduler', 'genetic'], 'over the budget of 0.001'],
    [[city, '--scheduler', 'genetc'], 'Did you mean "genetic"?'],
    [[city, '--scheduler', 'baseline', '--save', 'tight.json'], 'Add --force'],
  ] as const) {
    expect(await cli(['plan', ...args], { cwd })).toEqual({
      code: 1,
      stdout: '',
      stderr: expect.stringContaining(message),
    });
  }
  expect(readFileSync(join(cwd, 'tight.json'), 'utf8')).toBe(tight);
});

it('prices a running workflow from a catalogue, and saves a problem that plans alike', async () => {
  const { cwd, workflow } = project();
  const run = await startRun([workflow]);
  await run.waitFor(async () => {
    await run.ingest('fleet', 'vehicles', [{ vehicle: 'a' }, { vehicle: 'b' }]);
    const { model } = (await (await run.request('/api/v1/workflows/fleet/model')).json()) as {
      model: { services: { mi?: number; rate: number }[] };
    };
    return model.services[0].mi && model.services[0].rate;
  });
  const flags = ['--scheduler', 'baseline', '--json'];
  const measured = await run.cli(['plan', ...flags, '--scale', '3', '--catalogue', city, '--save', 'saved.json']);
  const plan = JSON.parse(measured.stdout);
  expect(plan).toMatchObject({ name: 'fleet', scale: 3, services: { counter: { cloud: 'depot' } } });
  expect(plan.services.counter.need).toBeGreaterThan(0);
  expect(plan.centsPerSecond).toBeCloseTo(0.0045 * plan.services.counter.vms.length, 9);
  expect(JSON.parse((await cli(['plan', 'saved.json', ...flags], { cwd })).stdout).services).toEqual(plan.services);
});

it("plans with a user's module, and judges its answer", async () => {
  const cwd = scratch({
    'mine.ts': `export default ({ params }) => {
  const plan = ({ services }) => ({
    allocation: Object.fromEntries(services.map(({ name, site = 'cloud' }) =>
      [name, [{ site, offer: site === 'depot' ? 'box' : params.offer }]])),
    reason: 'One each.',
  });
  return { plan, rateChanged: plan, costChanged: plan, servicesAdded: plan };
};`,
  });
  const plan = (offer: string) =>
    cli(['plan', city, '--scheduler', './mine.ts', '--params', JSON.stringify({ offer })], { cwd });
  expect((await plan('huge')).stdout).toMatch(/road-weather +1 +45 +cloud: 1 × huge/);
  expect(await plan('small')).toMatchObject({ code: 1, stderr: expect.stringContaining('needs 11 units a second') });
});
