/** The demo's largest resident size, broker and fleet included, through a rush hour. DEMO_SECONDS sets the length. */
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { packageFile } from '../../src/base/machine.js';
import { report } from '../support/report.js';
import { freePort, workbench } from '../support/workbench.js';

// The system's own high-water mark, so that no peak falls between two samples.
const probe = `if (require('node:worker_threads').isMainThread)
  process.on('exit', () => console.error('peak kB', process.resourceUsage().maxRSS));`;
const node = ['--require', join(workbench({ 'probe.cjs': probe }), 'probe.cjs'), packageFile('dist', 'cli.js')];
const ports = ['--port', '0', '--broker-port', String(await freePort())];
const duration = `${process.env.DEMO_SECONDS ?? 60}s`;
const demo = spawnSync(process.execPath, [...node, 'demo', '--duration', duration, ...ports], { encoding: 'utf8' });

assert.equal(demo.status, 0, demo.stderr);
assert.match(demo.stdout, /with 0 dead letters/);
const [, received, decoded] = /^vehicles +mqtt source +([\d,]+) +([\d,]+)/m.exec(demo.stdout) ?? [];
assert.equal(decoded, received);
assert.match(demo.stdout, /^alerts +mqtt sink +[1-9]/m);
assert.match(demo.stdout, /^plans +mqtt sink +[1-9]/m);
assert.match(demo.stdout, /[1-9]\d* congested/);
report('received', Number(received.replaceAll(',', '')), 'messages');
report('peak resident memory', (Number(/peak kB (\d+)/.exec(demo.stderr)?.[1]) * 1024) / 1e6, 'MB', { under: 200 });
