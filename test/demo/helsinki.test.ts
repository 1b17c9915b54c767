import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { describe, expect, it } from 'vitest';
import { cli, parseLines, startRun } from '../support/cli.js';
import { startPlainBroker } from '../support/plain-broker.js';
import { noRealData, realData } from '../support/real-data.js';
import { scratch } from '../support/scratch.js';

describe.skipIf(noRealData)('configs/helsinki.yaml, on a local broker', () => {
  it('processes each distinct position of a replayed capture, and finds the bus waiting', async () => {
    const capture = realData('helsinki/bus-v2.capture');
    const positions = readFileSync(capture, 'utf8')
      .split('\n')
      .filter((line) => line.includes(' /hfp/v2/journey/ongoing/vp/'))
      .map((line) => JSON.parse(line.slice(line.indexOf(' {'))).VP);
    const times = [...new Set(positions.map(({ tst }) => Date.parse(tst)))].sort();
    // The capture's other positions are off a journey, which the workflow does not subscribe to.
    expect(times.length).toBe(324);
    // Cleaning holds the last 5 s, the source's lateness, until the feed moves on.
    const released = times.filter((time) => time < times.at(-1) - 5000).length;

    const { url } = await startPlainBroker();
    const run = await startRun([resolve('configs/helsinki.yaml')], { cwd: scratch(), env: { HSL_BROKER_URL: url } });
    expect((await cli(['publish', capture, '--url', url, '--fast'])).code).toBe(0);
    const processed = async () => (await run.status()).workflows[0];
    await run.waitFor(async () => (await processed()).services[0].in === positions.length);
    await run.waitFor(async () => (await processed()).services.every((service) => service.in >= released));
    await run.waitFor(async () => (await processed()).sinks[0].out > 0);
    const { deadLetters, services } = await processed();
    expect(deadLetters).toBe(0);
    expect(services[0].skipped.duplicate ?? 0).toBe(positions.length - times.length);

    const { code, stdout } = await run.stop();
    expect(code).toBe(0);
    // The bus moves 60 m to its stand while off a journey, and its long wait begins with the first position there.
    const arrival = positions.find(({ lat }, index) => index > 0 && lat - positions[index - 1].lat > 0.0003);
    const start = Date.parse(arrival.tst);
    const due = times.find((time) => time >= start + 180_000);
    expect(parseLines(stdout)[0]).toMatchObject({ type: 'idling-start', start, time: due });
  });
});
