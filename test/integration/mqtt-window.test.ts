import { expect, onTestFinished, test } from 'vitest';
import { plainClient } from '../mqtt/support.js';
import { startMosquitto } from '../support/mosquitto.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { oneService } from '../support/services.js';

const WINDOW = 5;
const EACH = 10 * WINDOW;

test("undecodable and filtered messages beyond the broker's window are acknowledged, and ingest goes on", async () => {
  const broker = await startMosquitto({ config: [`max_inflight_messages ${WINDOW}`] });
  onTestFinished(() => broker.stop());
  const folder = scratch({
    // On MQTT 5 the source would ask for a larger window.
    'workflow.yaml': oneService(`{ type: mqtt, url: "${broker.url}", topic: fleet, version: "3.1.1" }`),
    'count.ts': `
      import { defineService } from 'contraflow';
      import { filter } from 'rxjs';
      export default defineService({ pipeline: (fixes$) => fixes$.pipe(filter((fix) => fix.speed > 0)) });`,
  });
  const { runtime, workflow, settled, service } = await start(folder, { workers: 1 });
  await until(() => runtime.status().ready);
  const { client } = await plainClient(broker.url);
  for (const payload of [...Array(EACH).fill('{'), ...Array(EACH).fill('{"speed":0}'), '{"speed":9}'])
    await client.publishAsync('fleet', payload, { qos: 1 });
  await until(() => readLines(folder).length > 0);
  await settled();
  expect(readLines(folder)).toEqual([{ speed: 9 }]);
  expect(service('count')).toMatchObject({ in: EACH + 1, out: 1 });
  expect((await workflow.deadLetters()).total).toBe(EACH);
});
