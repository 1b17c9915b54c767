import { Packr } from 'msgpackr';
import protobuf from 'protobufjs/light.js';
import { expect, test } from 'vitest';
import { GTFS_SCHEMA } from '../../src/formats/profiles/gtfs-rt.js';
import { drive, NOON } from './feed-support.js';

const MQTT = 'type: mqtt, url: "mqtt://localhost"';
const packr = new Packr({ useRecords: false });
const FeedMessage = protobuf.Root.fromJSON(GTFS_SCHEMA.types as protobuf.INamespace).lookupType('FeedMessage');
const json = (value) => Buffer.from(JSON.stringify(value));
const at = { topic: 'fleet/7', arrival: NOON };
const payloadOf = ({ message }) => Buffer.from(message.payload, message.encoding);

test.each([
  ['json', `${MQTT}, topic: "fleet/{bus}"`, json, JSON.parse],
  ['msgpack', `${MQTT}, topic: "fleet/{bus}"`, (value) => packr.pack(value), (bytes) => packr.unpack(bytes)],
  ['json', 'type: kafka, brokers: "localhost:9092", topic: fleet', json, JSON.parse],
])('a bad item of a %s array costs only itself (case %#)', async (format, source, encode, parse) => {
  const driver = await drive(`${source}, format: ${format}, time: ts`);
  const items = [{ ts: NOON }, { ts: 'soon' }, { ts: NOON + 86_400_000 }, { ts: NOON - 1 }];
  await driver.send('in', [encode(items)], at);
  expect(driver.output('in')).toMatchObject([items[0], items[3]]);
  expect(driver.deadLetters).toMatchObject([
    { reason: 'decode', error: expect.stringMatching(/^Item 2 of 4: The time field "ts" holds "soon"/) },
    { reason: 'future', error: expect.stringMatching(/^Item 3 of 4: /), message: { topic: 'fleet/7' } },
  ]);
  expect(driver.deadLetters.map((letter) => parse(payloadOf(letter)))).toEqual([[items[1]], [items[2]]]);
});

test('so does an item that is not JSON or is nested too deeply, but an array that is cut short stays whole', async () => {
  const driver = await drive(`${MQTT}, topic: "#"`);
  const deep = '['.repeat(200) + ']'.repeat(200);
  await driver.send('in', [`[{"a":1}, {"a":NaN}, ${deep}, [2]]`, '[1,2,34'], at);
  expect(driver.output('in')).toEqual([{ a: 1 }, [2]]);
  expect(driver.deadLetters.map(({ message }) => message?.payload)).toEqual(['[{"a":NaN}]', `[${deep}]`, '[1,2,34']);
});

test('past a thousand bad items, the rest share one letter', async () => {
  const driver = await drive(`${MQTT}, topic: "#", time: ts`);
  const bad = Array.from({ length: 1500 }, (_, n) => ({ n }));
  await driver.send('in', [json([...bad, { ts: NOON }])], at);
  expect(driver.output('in')).toEqual([{ ts: NOON }]);
  expect(driver.deadLetters).toHaveLength(1001);
  expect(driver.deadLetters.flatMap((letter) => JSON.parse(letter.message.payload))).toEqual(bad);
});

test.each([
  ['protobuf', (feed) => FeedMessage.encode(feed).finish(), (bytes) => FeedMessage.decode(bytes).toJSON()],
  ['json', json, JSON.parse],
  ['json', (feed) => json([feed]), JSON.parse],
])('a bad entity of a GTFS Realtime feed in %s costs only itself (case %#)', async (format, encode, parse) => {
  const driver = await drive(`${MQTT}, topic: "#", profile: gtfs-rt, format: ${format}`);
  const bus = (id, latitude, timestamp?) => ({ id, vehicle: { position: { latitude, longitude: 25 }, timestamp } });
  const entity = [{ id: 'alert' }, bus('a', 60), bus('b', 600), bus('c', 61, NOON / 1000 + 86_400), bus('d', 62)];
  const timestamp = String(NOON / 1000 - 5);
  await driver.send('in', [encode({ header: { timestamp }, entity })], at);
  expect(driver.output('in')).toEqual([
    { vehicle: 'a', time: NOON - 5000, lat: 60, lon: 25 },
    { vehicle: 'd', time: NOON - 5000, lat: 62, lon: 25 },
  ]);
  expect(driver.counts('in')).toMatchObject({
    skipped: { 'not a position': 1 },
    deadLetters: { decode: 1, future: 1 },
  });
  expect(driver.deadLetters[0].error).toMatch(/^Entity 3 of 5: /);
  expect(driver.deadLetters.map((letter) => parse(payloadOf(letter)))).toMatchObject([
    { header: { timestamp }, entity: [{ id: 'b' }] },
    { header: { timestamp }, entity: [{ id: 'c' }] },
  ]);
});
