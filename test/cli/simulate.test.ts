import { appendFileSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, it } from 'vitest';
import { cli, startRun } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { project } from './fixtures.js';

const PROBLEM = JSON.stringify({
  clouds: [
    { name: 'c', egressCentsPerMB: 0, offers: [{ name: 'vm', mips: 2000, centsPerSecond: 1, bootSeconds: 10 }] },
  ],
  sources: [{ id: 'in', rate: 4, cloud: 'c' }],
  services: [{ id: 'work', mi: 1000, gamma: 1 }],
  edges: [['in', 'work']],
});
const simulate = (cwd: string, line: string) => cli(['simulate', ...line.split(' '), '--seeds', '1'], { cwd });

it('prices a problem at three times its input', async () => {
  const { stdout } = await simulate(scratch({ 'p.json': PROBLEM }), 'steady --problem p.json --scale 3 --json');
  // 12 units a second, at 2 a VM, for 180 s.
  const { outcomes } = JSON.parse(stdout).results[0];
  expect(outcomes).toHaveLength(5);
  for (const { mean } of outcomes) expect(mean).toMatchObject({ centsPerSecondAfter: 6, cents: 1080 });
});

it('runs a scenario file, whose problem lies beside it, and replaces only its own report', async () => {
  const scenario =
    'duration: 1m\nworkflows:\n  - problem: p.json\n    changes: [{ at: 20s, service: work, cost: 2 }]\n';
  const cwd = scratch({ 'in/p.json': PROBLEM, 'in/s.yaml': scenario, 'r.html': 'mine' });
  const line = 'in/s.yaml --scheduler baseline --html r.html';
  expect((await simulate(cwd, line)).stderr).toContain('is not a report');
  const { stdout } = await simulate(cwd, `${line} --force`);
  // 2 VMs for 20 s, then 4 for 40 s, which boot in 10 s.
  expect(stdout).toMatch(/^s +baseline +4 +200 +200 +4 +2 +10 /m);
  expect((await simulate(cwd, line)).code).toBe(0);
  const report = readFileSync(join(cwd, 'r.html'), 'utf8');
  expect(report).toContain('The cost of work rises by 100%.');
  expect(report).not.toMatch(/<script|https?:/);
});

it('judges a running workflow by its own objective, unless it is given another', async () => {
  const { workflow } = project();
  appendFileSync(workflow, 'scheduling: { objective: { lag: 7s } }\n');
  const run = await startRun([workflow]);
  const objectiveWith = async (...flags: string[]) => {
    const { stdout } = await run.cli([
      'simulate',
      'steady',
      '--scheduler',
      'adaptive',
      '--seeds',
      '1',
      '--json',
      ...flags,
    ]);
    return JSON.parse(stdout).results[0].outcomes[0].run.objective;
  };
  expect([await objectiveWith(), await objectiveWith('--lag', '3s')]).toEqual([{ lag: 7000 }, { lag: 3000 }]);
});

it('runs the example scenario', async () => {
  const file = resolve('configs/rush-hour-scenario.yaml');
  const { code, stderr } = await cli(['simulate', file, '--seeds', '1', '--scheduler', 'baseline']);
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
});

it.each([
  ['stpe', 'Did you mean "step"?'],
  ['step --scheduler adaptiv', 'Did you mean "adaptive"?'],
  ['step --params {"upper":3}', '"upper" in --params'],
  ['federation --scale 1e9 --scheduler threshold', 'single tasks would wait at once'],
  ['p.json', 'simulate steady --problem'],
  ['s.yaml', 's.yaml:4:15: there is no service "wrok"'],
  ['remove-leaf --problem p.json', 'remove-leaf on p: this change needs'],
])('refuses simulate %s', async (line, message) => {
  const scenario = 'duration: 1m\nworkflows:\n  - problem: p.json\n    changes: [{ at: 2s, service: wrok, cost: 2 }]\n';
  const { code, stderr } = await simulate(scratch({ 'p.json': PROBLEM, 's.yaml': scenario }), line);
  expect(stderr).toContain(message);
  expect(code).toBe(1);
});
