import '../../src/app/connectors.js';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { loadWorkflow } from '../../src/runtime/load/load-workflow.js';
import { ancestors, descendants, topologicalOrder } from '../../src/workflow/graph.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { scratch } from '../support/scratch.js';

const parse = (text, env = {}) => parseWorkflow(text, { file: '/w/fleet.yaml', env });
const HTTP = 'sources: { in: { type: http } }\n';
const PLAIN =
  'sources:\n  in:\n    type: mqtt\n    topic: fleet/{vehicle}\nsinks:\n  out: { type: stdout, from: in }\n';

describe('a valid workflow', () => {
  test('gets its defaults', () => {
    expect(parse(PLAIN).spec).toStrictEqual({
      name: 'fleet',
      broker: { host: '127.0.0.1', port: 1883 },
      sources: {
        in: {
          type: 'mqtt',
          topic: ['fleet/{vehicle}'],
          format: 'json',
          qos: 1,
          keepalive: 30_000,
          sessionExpiry: 604_800_000,
          lateness: 5000,
          maxAhead: 600_000,
          idleTimeout: 30_000,
          dedupeFor: 120_000,
        },
      },
      storage: {
        journal: { size: 4e9, whenFull: 'push-back' },
        outbox: { size: 4e9, whenFull: 'push-back' },
        deadLetters: { size: 4e9, whenFull: 'drop-unreadable' },
        bundles: 5e8,
        syncInterval: 1000,
      },
      services: {},
      sinks: { out: { type: 'stdout', from: [{ node: 'in' }] } },
    });
  });

  test.each([
    ['a BOM and CRLF', Buffer.from(`\ufeff${PLAIN.replaceAll('\n', '\r\n')}`)],
    ['UTF-16LE', Buffer.from(`\ufeff${PLAIN}`, 'utf16le')],
    ['UTF-16BE', Buffer.from(`\ufeff${PLAIN}`, 'utf16le').swap16()],
    ['UTF-16 with no BOM', Buffer.from(PLAIN, 'utf16le')],
    ['merge keys', `x-a: &a { type: mqtt, topic: other }\n${PLAIN.replace('type: mqtt', '<<: *a')}`],
    [
      'JSON',
      '{"$schema":"s",\n\t"sources":{"in":{"type":"mqtt","topic":["fleet/{vehicle}"]}},"sinks":{"out":{"type":"stdout","from":["in"]}}}',
    ],
  ])('reads the same with %s', (_name, text) => {
    expect(parse(text).spec).toEqual(parse(PLAIN).spec);
  });

  test('reads Windows-1252', () => {
    const text = Buffer.from(PLAIN.replace('fleet/', 'T\xf6\x80/'), 'latin1');
    expect(parse(text).spec.sources.in).toMatchObject({ topic: ['Tö€/{vehicle}'] });
  });

  test('takes values from the environment without reading them as YAML', () => {
    const { spec } = parse(
      `broker: { port: \${P} }
sources: { in: { type: mqtt, profile: hfp, version: 5, username: 007, password: \${SECRET} } }
services:
  a: { from: in, use: x, replicas: \${N:-3}, params: { n: \${P}, text: "\${P}", raw: "$\${P}" } }
  b: { from: a, module: b.ts, replicas: auto }`,
      { P: '1999', SECRET: 'a: #${P}' },
    );
    expect(spec.broker.port).toBe(1999);
    expect(spec.sources.in).toMatchObject({ topic: ['/hfp/#'], version: '5', username: '007', password: 'a: #${P}' });
    expect(spec.services.a).toMatchObject({
      replicas: { min: 3, max: 3 },
      params: { n: 1999, text: '1999', raw: '${P}' },
    });
    expect(spec.services.b).toStrictEqual({ from: [{ node: 'a' }], module: '/w/b.ts', params: {} });
  });

  test.each([
    ['a.jsonl.gz', 'ndjson'],
    ['a.CSV', 'csv'],
    ['a.capture', 'capture'],
    ['a', 'json'],
  ])('reads %s as %s', (path, format) => {
    expect(parse(`sources: { in: { type: file, path: ${path} } }`).spec.sources.in).toMatchObject({ format });
  });

  test('warns of an unread source, and knows where keys are', () => {
    expect(parse(HTTP).warnings).toMatchObject([{ message: 'nothing reads the source "in"', place: { column: 12 } }]);
    expect(parse(PLAIN).placeOf(['sources', 'in', 'topic', 0])).toEqual({ file: '/w/fleet.yaml', line: 4, column: 5 });
  });

  test('has an order, ancestors and descendants', () => {
    const { spec } = parse(`${HTTP}services:
  c: { from: [a, b], use: x }
  b: { from: in, use: x }
  a: { from: in, use: x }
sinks: { out: { type: stdout, from: c } }`);
    expect(topologicalOrder(spec)).toEqual(['b', 'a', 'c']);
    expect(ancestors(spec, 'c')).toEqual(new Set(['a', 'b', 'in']));
    expect(descendants(spec, 'a')).toEqual(new Set(['c', 'out']));
  });
});

describe('an invalid workflow', () => {
  test.each([
    ['servces: {}', /2:1: servces is not a known key\n.*"services"/],
    ['broker: { port: many }', /2:11: broker.port cannot be "many"/],
    ['name: ${NOPE}', /2:7: .*NOPE is not set/],
    ['sources: {}', /2:1: "sources" is written twice/],
    ['sinks: { in: { type: stdout, from: in } }', /same name as a source/],
    ['sinks: { 1st: { type: stdout, from: in } }', /cannot be the name/],
    ['sinks: { o: { type: stdot, from: in } }', /"stdout"/],
    ['sinks: { o: { type: stdout, from: inn } }', /Did you mean "in"/],
    ['sinks: { o: { type: stdout, from: [in, in] } }', /2:40: .*twice/],
    ['sinks: { o: { type: stdout, from: in }, p: { type: stdout, from: o } }', /which is a sink/],
    ['sinks: { o: { type: file, from: in, path: a }, p: { type: file, from: in, path: ./a } }', /"o" writes too/],
    ['sinks: { o: { type: mqtt, from: in, topic: a, keepalive: 30 } }', /needs a unit/],
    ['sinks: { o: { type: mqtt, from: in, topic: a, tls: { ca: c } } }', /not encrypted/],
    ['sinks:\n  o:\n    type: mqtt\n    from: in\n    topic: {vehicle}/x', /6:12: .*needs quotes/],
    ['services: { a: { from: b, use: x }, b: { from: a, use: x } }', /a -> b -> a/],
    ['services: { a: { from: in } }', /neither/],
    ['services: { a: { from: in, use: x, module: y } }', /both/],
    ['services: { a: { from: in, use: x, replicas: 129 } }', /1 to 128/],
    ['services: { a: { from: in, use: x, params: { n: .inf } } }', /finite/],
    ['name: &a [*a]', /too deeply nested/],
    ['sinks:\n\to: {}', /3:1: .*\n.*spaces/],
  ])('%j is refused', (text, message) => {
    expect(() => parse(HTTP + text)).toThrow(message);
  });

  test('reports faults of keys, graph and files together, in file order', async () => {
    const folder = scratch({
      'count.ts': '',
      'w.yaml': `sources:
  in: { type: file, path: gone.csv }
services:
  a: { from: in, module: cuont.ts }
  b: { from: nowhere, module: count.ts }
  c: { from: in, use: no-such-service }
  d: { from: in, module: count.ts, replica: 2 }`,
    });
    const error = await loadWorkflow(join(folder, 'w.yaml')).catch((thrown) => thrown);
    expect(error.code).toBe('WORKFLOW_INVALID');
    expect(error.problems.map(({ place }) => place.line)).toEqual([2, 4, 5, 6, 7]);
    expect(error.problems[1].hint).toBe('Did you mean "count.ts"?');
    await expect(loadWorkflow(join(folder, 'w.yml'))).rejects.toThrow('Did you mean "w.yaml"?');
  });
});
