import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { cli, readRecords, startRun } from '../support/cli.js';
import { burstCapture, countingFiles, expectBurstCounts } from '../support/fleet-burst.js';
import { startMosquitto } from '../support/mosquitto.js';
import { noRealData } from '../support/real-data.js';
import { scratch } from '../support/scratch.js';

describe.skipIf(noRealData)("Helsinki's fleet, published through Mosquitto", () => {
  test.each(['5', '3.1.1'])('is counted right over MQTT %s', async (version) => {
    const broker = await startMosquitto();
    onTestFinished(() => broker.stop());
    const folder = scratch(countingFiles({ type: 'mqtt', url: broker.url, topic: '/hfp/#', version }, 4));
    const run = await startRun([join(folder, 'workflow.yaml')], { args: ['--workers', '2'] });

    const published = await cli(['publish', burstCapture, '--url', broker.url, '--fast', '--json']);
    expect(JSON.parse(published.stdout)).toMatchObject({ published: 5000, skipped: 0 });
    await run.waitFor(async () => (await run.status()).workflows[0].sources[0].in >= 5000);

    expect((await run.stop()).code).toBe(0);
    expectBurstCounts(readRecords(join(folder, 'out.ndjson')));
  });
});
