import '../../src/app/connectors.js';
import { readdirSync, readFileSync } from 'node:fs';
import { Ajv } from 'ajv';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { workflowJsonSchema } from '../../src/workflow/schema/json-schema.js';
import { cli } from '../support/cli.js';

const validate = new Ajv({ allowUnionTypes: true }).compile(workflowJsonSchema());
const faults = (text: string) => (validate(parse(text, { merge: true })) ? [] : validate.errors);
const load = (text: string) => parseWorkflow(text, { file: '/fleet.yaml', env: { N: '1' } });

const shipped = readdirSync('configs').filter((name) => /(?<!scenario)\.yaml$/.test(name));
it.each([...shipped.map((name) => `configs/${name}`), 'templates/project/fleet.yaml'])('accepts %s', (file) => {
  expect(faults(readFileSync(file, 'utf8'))).toEqual([]);
});

const source = (keys: string) => `sources: { in: { type: mqtt, topic: a, ${keys} } }\n`;
const top = (text: string) => `${source('')}${text}`;
const service = (keys: string) => top(`services: { s: { use: trips, ${keys} } }`);

it.each([
  source('qos: "${N}", password: 007, version: 5, lateness: 1h 30m, sessionExpiry: 0, dedupe: id'),
  source('format: JSON, timezone: , fields: { vehicle: 0, speed: { from: v, unit: mph } }'),
  service('from: in, replicas: auto, params: { any: [1, { thing: null }] }'),
  service('from: [{ node: in, as: fixes }], replicas: { max: 4 }'),
  top('sinks: { out: { type: HTTP, from: in, url: "http://127.0.0.1/", method: PUT, envelope: yes } }'),
  top('storage: { journal: 1GB, outbox: { whenFull: drop-oldest } }\nscheduling: { sites: { home: } }'),
  top('tables: { a: { type: sqlite, path: a.db, query: select 1 }, b: { type: mqtt, topic: "v/{id}", every: 5s } }'),
  '$schema: x\nx-feed: &feed { type: http }\nsources: { in: { <<: *feed } }',
])('accepts what the runtime does: %s', (text) => {
  expect(() => load(text)).not.toThrow();
  expect(faults(text)).toEqual([]);
});

it.each([
  ['name: fleet', ''],
  [top('sink: {}'), ''],
  ['sources: [{ type: http }]', '/sources'],
  ['sources: { in: { topic: a } }', '/sources/in'],
  ['sources: { in: { type: mqt } }', '/sources/in/type'],
  ['sources: { in: { type: file } }', '/sources/in'],
  [source('path: a.csv'), '/sources/in'],
  [source('qos: 2'), '/sources/in/qos'],
  [source('lateness: 30'), '/sources/in/lateness'],
  [source('profile: owntrack'), '/sources/in/profile'],
  [source('protoDefaults: maybe'), '/sources/in/protoDefaults'],
  [service(''), '/services/s'],
  [service('from: []'), '/services/s/from'],
  [service('from: in, replicas: 0'), '/services/s/replicas'],
  [service('from: in, replicas: { most: 4 }'), '/services/s/replicas'],
  [top('tables: { a: { type: sqlite, path: a.db } }'), '/tables/a'],
  [top('tables: { a: { type: file, path: a.csv, every: 30 } }'), '/tables/a/every'],
  [top('broker: { port: 70000 }'), '/broker/port'],
])('refuses what the runtime does: %s', (text, place) => {
  expect(() => load(text)).toThrow();
  expect(faults(text)?.[0]?.instancePath).toBe(place);
});

it('is printed by the command, with what each key means and its default', async () => {
  const printed = JSON.parse((await cli(['schema'])).stdout);
  expect(printed).toEqual(workflowJsonSchema());
  expect(printed.properties.sources.additionalProperties.allOf[0].then.properties.lateness).toMatchObject({
    description: expect.stringMatching(/watermark.*a duration/),
    default: '5s',
  });
});
