/**
 * Node-RED 4.1, set up for speed:
 * - No editor, HTTP server, debug node or log below an error, and only the node types that the flows use.
 * - Synchronous delivery between nodes, which spares a turn of the event loop for each message.
 * - One wire from each node and `return` instead of `node.send`, so that no message is cloned.
 * - The MQTT node parses the JSON, and one Function node does the job, with its state in a Map in memory context.
 * - The heavy loop is defined once, in On Start. In the node's body it runs several times slower.
 * - MQTT 5 with a persistent session. The node sends no Receive Maximum, so rig.ts widens the broker's window instead.
 */
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { tools } from '../../test/cluster/support/broker.js';
import { workbench } from '../support/workbench.js';
import { HEAVY_ROUNDS, type JobName, WINDOW_MS } from './jobs.js';
import type { Engine } from './rig.js';
import { spawnScript } from './scripts.js';

const home = join(tools, 'node-red-4.1');

const SETTINGS = {
  httpAdminRoot: false,
  httpNodeRoot: false,
  disableEditor: true,
  runtimeSyncDelivery: true,
  nodesIncludes: ['10-mqtt.js', '10-function.js', '10-switch.js', '05-tls.js'],
  flowFile: 'flows.json',
  credentialSecret: false,
  telemetry: { enabled: false },
  logging: { console: { level: 'error', metrics: false, audit: false } },
};

const functions: Record<JobName, { func: string; initialize?: string }> = {
  filter: {
    func: `
      const { vehicle, seq, speed } = msg.payload;
      return { payload: { vehicle, seq, speed } };`,
  },
  count: {
    initialize: `context.set('counts', new Map());`,
    func: `
      const { vehicle, seq } = msg.payload;
      const counts = context.get('counts');
      const n = (counts.get(vehicle) ?? 0) + 1;
      counts.set(vehicle, n);
      return seq % 50 === 49 ? { payload: { vehicle, seq, n } } : null;`,
  },
  window: {
    initialize: `context.set('open', { start: 0, cells: new Map() });`,
    func: `
      const { lat, lon, time, speed } = msg.payload;
      const open = context.get('open');
      const { start, cells } = open;
      let closed = null;
      if (time >= start + ${WINDOW_MS}) {
        closed = [[...cells].map(([cell, { n, sum }]) => ({ payload: { cell, start, n, speed: sum / n } }))];
        cells.clear();
        open.start = time - (time % ${WINDOW_MS});
      }
      // A global such as Math is slow to reach from the sandbox.
      const cell = ((lat * 100) | 0) + ':' + ((lon * 100) | 0);
      if (!cells.has(cell)) cells.set(cell, { n: 0, sum: 0 });
      const total = cells.get(cell);
      total.n++;
      total.sum += speed;
      return closed;`,
  },
  heavy: {
    initialize: `
      context.set('hash', (x) => {
        for (let round = 0; round < ${HEAVY_ROUNDS}; round++) { x ^= x << 13; x ^= x >>> 17; x ^= x << 5; }
        return x >>> 0;
      });`,
    func: `
      const { seq } = msg.payload;
      const digest = context.get('hash')(seq + 1);
      return digest % 100 === 0 ? { payload: { seq, digest } } : null;`,
  },
};

function flow(job: JobName, port: number): object[] {
  const session = { clientid: 'node-red', protocolVersion: 5, cleansession: false, sessionExpiry: 3600 };
  // A Switch node filters without entering the sandbox.
  const fast = { type: 'switch', property: 'payload.speed', rules: [{ t: 'gt', v: '98', vt: 'num' }] };
  const chain = [
    { type: 'mqtt in', broker: 'broker', topic: 'fleet/+', qos: '1', datatype: 'json' },
    ...(job === 'filter' ? [fast] : []),
    { type: 'function', outputs: 1, ...functions[job] },
    { type: 'mqtt out', broker: 'broker', topic: 'results', qos: '1' },
  ];
  const wiresOf = (index: number): string[][] => (index + 1 < chain.length ? [[`node-${index + 1}`]] : []);
  return [
    { id: 'tab', type: 'tab' },
    { id: 'broker', type: 'mqtt-broker', broker: '127.0.0.1', port, keepalive: 60, ...session },
    ...chain.map((node, index) => ({ id: `node-${index}`, z: 'tab', x: 0, y: 0, wires: wiresOf(index), ...node })),
  ];
}

export const nodeRed: Engine = {
  name: 'node-red',
  install() {
    // npm writes this file last.
    if (existsSync(join(home, 'node_modules', '.package-lock.json'))) return;
    console.log(`  installing Node-RED in ${home}`);
    mkdirSync(home, { recursive: true });
    writeFileSync(join(home, 'package.json'), '{ "private": true }');
    const flags = ['--no-audit', '--no-fund', '--omit=optional', '--ignore-scripts', '--loglevel=error'];
    execFileSync('npm', ['install', '--prefix', home, ...flags, 'node-red@4.1'], { stdio: 'inherit' });
  },
  start(job, port) {
    const folder = workbench({
      'settings.js': `module.exports = ${JSON.stringify(SETTINGS)};`,
      'flows.json': JSON.stringify(flow(job, port)),
    });
    const args = ['--userDir', folder, '--settings', join(folder, 'settings.js')];
    return spawnScript(join(home, 'node_modules', 'node-red', 'red.js'), args);
  },
};
