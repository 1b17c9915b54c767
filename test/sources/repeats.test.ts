import { describe, expect, it } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { drive, NOON } from './feed-support.js';

const at = (seconds: number) => NOON + seconds * 1000;
const iso = (seconds: number) => new Date(at(seconds)).toISOString();

async function through(source: string, messages: unknown[]) {
  const driver = await drive(`type: http, ${source}`);
  for (const message of messages) await driver.send('in', message);
  await driver.end();
  expect(driver.deadLetters).toEqual([]);
  return { fixes: driver.output('in'), skipped: driver.counts('in').skipped };
}

describe('traccar', () => {
  const position = (fixed: number, sent: number, ignition?: boolean, more = {}, uniqueId = 'van') => ({
    device: { uniqueId },
    position: {
      ...{ fixTime: iso(fixed), deviceTime: iso(sent), serverTime: iso(sent + 1), attributes: { ignition } },
      ...{ valid: true, latitude: 60 + fixed, longitude: 24, speed: 0, accuracy: 0, ...more },
    },
  });
  const fix = (seconds: number, more = {}) => ({
    vehicle: 'van',
    time: at(seconds),
    lat: 60 + seconds,
    lon: 24,
    speed: 0,
    ...more,
  });
  const run = (...messages: unknown[]) => through('profile: traccar', messages);

  it('makes no fix of a heartbeat, even a day later, and keeps vehicles apart', async () => {
    const other = position(0, 0, true, {}, 'bus');
    const result = await run(position(0, 2, true), other, position(0, 300, true), position(0, 86_400), position(9, 9));
    expect(result).toStrictEqual({
      fixes: [fix(0, { ignition: true }), fix(0, { vehicle: 'bus', ignition: true }), fix(9)],
      skipped: { heartbeat: 2 },
    });
  });

  it.each([{}, { outdated: true }, { valid: false }])(
    'keeps a changed ignition, when it was sent (%j)',
    async (more) => {
      const beats = [position(0, 60, true, more), position(0, 120, false, more), position(0, 180, false, more)];
      const { fixes } = await run(position(0, 0, true), ...beats);
      expect(fixes).toStrictEqual([fix(0, { ignition: true }), { vehicle: 'van', time: at(120), ignition: false }]);
    },
  );

  it("dates an ignition no later than the server's clock", async () => {
    const { fixes } = await run(position(0, 0, true), position(0, 60, false, { deviceTime: iso(7200) }));
    expect(fixes[1]).toStrictEqual({ vehicle: 'van', time: at(61), ignition: false });
  });

  it('passes a backlog, and knows the heartbeat that follows it', async () => {
    const { fixes } = await run(
      position(9, 9, true),
      position(1, 1, false),
      position(9, 60, false),
      position(9, 70, false),
    );
    expect(fixes).toStrictEqual([
      fix(9, { ignition: true }),
      fix(1, { ignition: false }),
      { vehicle: 'van', time: at(60), ignition: false },
    ]);
  });

  it('passes two positions of one second', async () => {
    expect((await run(position(0, 0), position(0, 0, undefined, { longitude: 25 }))).fixes).toHaveLength(2);
  });

  it('remembers across a restart', async () => {
    const folder = scratch({
      'workflow.yaml': `sources: { in: { type: http, profile: traccar } }
sinks: { out: { type: file, path: out.ndjson, from: in } }`,
    });
    for (const messages of [[position(0, 0)], [position(0, 300), position(9, 309)]]) {
      const { send, settled, runtime } = await start(folder);
      await send(messages);
      await settled();
      await runtime.stop();
    }
    expect(readLines(folder)).toEqual([fix(0), fix(9)]);
  });
});

describe('gtfs-rt', () => {
  const entity = (id: string, latitude: number, seconds?: number) => ({
    id,
    vehicle: {
      position: { latitude, longitude: 24 },
      timestamp: seconds === undefined ? undefined : at(seconds) / 1000,
    },
  });
  const snapshot = (seconds: number, ...entities: unknown[]) => ({
    header: { timestamp: at(seconds) / 1000 },
    entity: entities,
  });

  it('makes no new fix of an unchanged entity, with or without a time of its own', async () => {
    const result = await through('profile: gtfs-rt, format: json', [
      snapshot(5, entity('dated', 60, 0), entity('undated', 50)),
      snapshot(15, entity('dated', 60, 0), entity('undated', 50)),
      snapshot(600, entity('dated', 60, 590), entity('undated', 51)),
    ]);
    expect(result).toStrictEqual({
      fixes: [
        { vehicle: 'dated', time: at(0), lat: 60, lon: 24 },
        { vehicle: 'undated', time: at(5), lat: 50, lon: 24 },
        { vehicle: 'dated', time: at(590), lat: 60, lon: 24 },
        { vehicle: 'undated', time: at(600), lat: 51, lon: 24 },
      ],
      skipped: { unchanged: 2 },
    });
  });
});
