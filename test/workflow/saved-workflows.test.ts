import '../../src/app/connectors.js';
import { expect, it } from 'vitest';
import { parseWorkflow } from '../../src/workflow/parse.js';

const SOURCES = 'sources: { in: { type: http } }';

it('reads JSON with comments, and keeps strings and line numbers', () => {
  const text = `// Fleet: "north
  { /* two
    lines */
    "sources": { "in": { "type": "mqtt", "url": "mqtt://127.0.0.1", "topic": "a //b /*c*/" } }, // note: x
  }`;
  const { spec, placeOf } = parseWorkflow(text, { file: 'w.json' });
  expect(spec.sources.in).toMatchObject({ url: 'mqtt://127.0.0.1', topic: ['a //b /*c*/'] });
  expect(placeOf(['sources'])).toMatchObject({ line: 4, column: 5 });
});

it('takes names in any script', () => {
  expect(parseWorkflow(`name: Jyva\u0308skyla\u0308\n${SOURCES}`, { file: 'w.yaml' }).spec.name).toBe('Jyväskylä');
  expect(parseWorkflow(SOURCES, { file: '東京 バス.yaml' }).spec.name).toBe('東京-バス');
});

it('reads no-break spaces in indents and after keys', () => {
  const text = 'sources:\n  in:\n    type: http'.replaceAll(' ', '\u00a0');
  expect(parseWorkflow(text, { file: 'w.yaml' }).spec.sources.in.type).toBe('http');
});
