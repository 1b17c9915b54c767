import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { parseCatalogue, parseProblem, problemOf } from '../../../src/scaler/problem-file.js';
import { after, federated, live, problem, replicas, service } from './models.js';

const text = readFileSync('configs/city-problem.json', 'utf8');

it('puts services in topological order and works out their rates', () => {
  const written = JSON.parse(text);
  written.services.reverse();
  const { services } = parseProblem(JSON.stringify(written), 'p.json');
  expect(services.map(({ name, rate }) => [name, Number(rate.toFixed(9))])).toEqual([
    ['vehicle-detection', 11],
    ['road-weather', 0.5],
    ['traffic-analysis', 3.4],
    ['traffic-controller', 1.36],
    ['traffic-modelling', 1.36],
  ]);
  expect(services[3]).toMatchObject({ site: 'depot', min: 1, max: Infinity, backlog: 0, concurrency: 1, unitMB: 1 });
});

it('reads back every kind of model that it writes', () => {
  const measured = [
    service('x', { mi: 2e-7, rate: 7, throughput: 3, backlog: 40, unitMB: 1e-4, stateMB: 2, max: 4, concurrency: 8 }),
    service('y', {
      mi: undefined,
      rate: 0.5,
      from: [{ node: 'x', share: 0.3 }, ...after('in')],
      site: 'local',
      min: 2,
    }),
  ];
  const sites = [replicas('local', { slots: 0, failures: 2, megabytesPerSecond: 10, latencyMs: 30 })];
  for (const model of [
    problem([service('x')]),
    live(measured),
    federated(measured, { sites, budget: 0, policy: 'burst' }),
  ]) {
    expect(parseProblem(JSON.stringify(problemOf(model)), 'p.json')).toEqual(model);
  }
});

it('takes a file of clouds alone as a catalogue', () => {
  const clouds = 'clouds:\n  - name: a\n    offers: [{ name: s, mips: 5, centsPerSecond: 1 }]';
  expect(parseCatalogue(clouds, 'c.yaml')[0].offers).toEqual([
    { name: 's', mips: 5, centsPerSecond: 1, bootSeconds: 0 },
  ]);
  expect(() => parseProblem(clouds, 'c.yaml')).toThrow(/edges is missing/);
});

it.each([
  ['"gamma": 0.3', '"gama": 0.3', /services\[0\].gama is not a known key\n.*"gamma"/],
  ['"rate": 9', '"rate": -9', /sources\[0\].rate cannot be "-9"/],
  ['"mi": 2400, ', '', /"vehicle-detection" needs an mi/],
  ['"rate": 9, "cloud": "depot"', '"rate": 9, "cloud": "depto"', /no cloud "depto"\n.*"depot"/],
  ['"id": "road-weather"', '"id": "cameras"', /"cameras" is used twice/],
  ['["weather", "road-weather"]', '["wether", "road-weather"]', /"wether"\n.*"weather"/],
  ['["weather", "road-weather"]', '["road-weather", "weather"]', /into the source "weather"/],
  ['["weather", "road-weather"]', '["weather"]', /edges\[2\] is not an edge/],
  ['["weather", "road-weather"]', '["road-weather", "road-weather"]', /cycle: road-weather -> road-weather/],
  ['"mi": 1400', '"mi": 1400, "min": 3, "max": 2', /min of 3, above its max of 2/],
])('names the line when %s becomes %s', (right, wrong, message) => {
  const line = text.slice(0, text.indexOf(right)).split('\n').length;
  const parse = () => parseProblem(text.replace(right, wrong), 'p.json');
  expect(parse).toThrow(message);
  expect(parse).toThrow(`p.json:${line}:`);
});

it('refuses a longer cycle, a service that nothing feeds, and what is no problem at all', () => {
  const rewired = (from: string) => () => parseProblem(text.replace('["weather", "road-weather"],', from), 'p.json');
  expect(rewired('["traffic-modelling", "road-weather"],')).toThrow(
    'road-weather -> traffic-analysis -> traffic-modelling -> road-weather',
  );
  expect(rewired('')).toThrow('nothing feeds "road-weather"');
  for (const junk of ['', '[1]', 'hello', text.slice(0, 200)])
    expect(() => parseProblem(junk, 'p.json')).toThrow(/^p.json:\d/);
});
