import { exec } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it } from 'vitest';
import { cli, spawnCli } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

const anyPorts = ['--port', '0', '--broker-port', '0'];

it('prints rates and alerts, and a command that swaps in version 2 from another shell', async () => {
  const temporary = join(scratch({ "Ann's files/.keep": '' }), "Ann's files");
  const demo = spawnCli(['demo', '--vehicles', '1500', ...anyPorts], { env: { TMPDIR: temporary } });
  await demo.waitFor(() => /^alert .* van-\d+ Harsh braking: From \d+ to \d+ km\/h .*²$/m.test(demo.output.stdout));

  const [command] = /^ {2}.* deploy harsh-driving .*$/m.exec(demo.output.stdout) ?? [''];
  const deployed = await promisify(exec)(command, { cwd: scratch(), env: {} });
  expect(deployed.stdout).toContain('is live');
  await demo.waitFor(() => /^alert .*, severity: (severe|moderate)$/m.test(demo.output.stdout));
  await demo.waitFor(() =>
    /[1-9]\d* msg\/s.*harsh-driving v2 x\d.*speed-limits v1 x([2-9]|\d\d)/.test(demo.output.stdout),
  );
  await demo.waitFor(() => /roads: \d+ free, [1-9]\d* slow/.test(demo.output.stdout));

  const { code, stdout, stderr } = await demo.stop('SIGINT');
  expect(code, stderr).toBe(0);
  expect(stdout).toContain('with 0 dead letters');
  expect(stdout).not.toContain('\u001b');
  expect(readdirSync(temporary)).toEqual(['.keep']);
});

it('ends after --duration, and keeps a data directory that it was given', async () => {
  const dataDir = scratch();
  const { code, stdout, stderr } = await cli(['demo', '--duration', '300ms', '--data-dir', dataDir, ...anyPorts]);
  expect(code, stderr).toBe(0);
  expect(stdout).toMatch(/harsh-driving +service v1 +[1-9]/);
  for (const source of ['weather', 'traffic-lights'])
    expect(stdout).toMatch(new RegExp(`${source} +mqtt source +[1-9]`));
  expect(existsSync(join(dataDir, 'api.json'))).toBe(true);
});
