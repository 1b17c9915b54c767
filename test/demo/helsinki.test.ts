import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { describe, expect, it } from 'vitest';
import { cli, parseLines, startRun } from '../support/cli.js';
import { startPlainBroker } from '../support/plain-broker.js';
import { noRealData, realData } from '../support/real-data.js';
import { scratch } from '../support/scratch.js';

describe.skipIf(noRealData)('configs/helsinki.yaml, on a local broker', () => {
  it('processes each distinct position of a replayed capture', async () => {
    const capture = realData('helsinki/bus-v2.capture');
    const positions = readFileSync(capture, 'utf8')
      .split('\n')
      .filter((line) => line.includes(' /hfp/v2/journey/ongoing/vp/'))
      .map((line) => JSON.parse(line.slice(line.indexOf(' {'))).VP);
    const distinct = new Set(positions.map(({ tst }) => tst)).size;
    // The capture's other positions are off a journey, which the workflow does not subscribe to.
    expect(distinct).toBe(324);

    const { url } = await startPlainBroker();
    const run = await startRun([resolve('configs/helsinki.yaml')], { cwd: scratch(), env: { HSL_BROKER_URL: url } });
    expect((await cli(['publish', capture, '--url', url, '--fast'])).code).toBe(0);
    const processed = async () => (await run.status()).workflows[0];
    await run.waitFor(async () => (await processed()).sources[0].in === positions.length);
    await run.waitFor(async () => (await processed()).backlog === 0);
    expect(await processed()).toMatchObject({ deadLetters: 0, services: [{ in: distinct }, { in: distinct }] });

    const { code, stdout } = await run.stop();
    expect(code).toBe(0);
    const cells = parseLines(stdout).filter(({ cell }) => cell);
    expect(cells.length).toBeGreaterThan(0);
    const fastest = Math.max(...positions.map(({ spd }) => spd)) * 3.6;
    for (const cell of cells) expect(cell.vehicles === 1 && cell.meanKmh <= fastest).toBe(true);
  });
});
