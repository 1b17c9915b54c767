import { expect, test } from 'vitest';
import { cli } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

test('each fault of a provider is named with its line', async () => {
  const validate = async (providers: string) => {
    const file = `cluster:
  brokers: 127.0.0.1:9092
  providers:
${providers}
scheduling: { sites: { home: , cloud: { slots: 8 } } }
sources: { in: { type: http } }
sinks: { out: { from: [in], type: stdout } }`;
    return (await cli(['check', 'fleet.yaml'], { cwd: scratch({ 'fleet.yaml': file }) })).stderr;
  };
  const relations = await validate('    clod: { type: process }\n    cloud: { type: process }');
  expect(relations).toMatch(/fleet.yaml:4.*"clod", which is not a site/);
  expect(relations).toMatch(/fleet.yaml:5.*16 slots, and the whole site has 8/);
  const values = await validate('    home: { type: command, start: up }\n    cloud: { type: process, timeout: 0s }');
  expect(values).toMatch(/fleet.yaml:4.*stop.* is missing/);
  expect(values).toMatch(/fleet.yaml:5.*timeout.* cannot be 0/);
});
