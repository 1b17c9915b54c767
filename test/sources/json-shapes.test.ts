import assert from 'node:assert/strict';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { JsonShapes } from '../../src/formats/json-shapes.js';

/** FUZZ_RUNS=200000 makes it a long run. */
const RUNS = { seed: 17, numRuns: Number(process.env.FUZZ_RUNS ?? 1500) };
const TIMEOUT_MS = 120_000 + RUNS.numRuns * 20;

function taught(sample: string) {
  const shapes = new JsonShapes();
  for (let count = 0; count < 32; count++) shapes.missed(sample);
  return shapes;
}

/** The bytes lie between others, as they do in the journal. */
function parsed(shapes: JsonShapes, bytes: Buffer, after = '7"}]', wanted?: Set<string>) {
  return shapes.parse(Buffer.concat([Buffer.from('1'), bytes, Buffer.from(after)]), 1, bytes.length + 1, wanted);
}

function expectSame(value: unknown, bytes: Buffer, wanted?: Set<string>) {
  const whole = JSON.parse(bytes.toString());
  const expected = wanted ? Object.fromEntries(Object.entries(whole).filter(([name]) => wanted.has(name))) : whole;
  assert.deepEqual(value, expected);
  expect(JSON.stringify(value)).toBe(JSON.stringify(expected));
}

const digits = (most: number) => fc.stringMatching(new RegExp(`^[0-9]{1,${most}}$`));
const numberText = fc
  .tuple(fc.constantFrom('', '-'), digits(15), fc.option(digits(20)))
  .map(([sign, whole, part]) => `${sign}${BigInt(whole)}${part === null ? '' : `.${part}`}`);
const plainText = fc.string({ unit: 'grapheme', maxLength: 40 }).map((text) => `"${text.replace(/["\\]/g, '')}"`);
const scalar = fc.oneof(numberText, plainText, fc.constantFrom('true', 'false', 'null'));
const HOSTILE = ['"});process.exit();({"', '${1}`', '\u2028', '*/', '\\', 'constructor', 'toString', '0', '', 'reader'];
const key = fc.oneof(fc.string(), fc.constantFrom(...HOSTILE)).map((name) => JSON.stringify(name));
const space = fc.constantFrom('', '', ' ', '\r\n\t');
const HOLE = '\0';
const { record } = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 3 }, fc.constant(HOLE), fc.constant(HOLE), tie('record'), tie('list')),
  list: fc.array(tie('value'), { maxLength: 3 }).map((items) => `[${items.join()}]`),
  record: fc
    .array(fc.tuple(space, key, space, space, tie('value')), { maxLength: 5 })
    .map((fields) => `{${fields.map(([a, name, b, c, value]) => `${a}${name}${b}:${c}${value}`).join()}}`),
}));
const values = fc.array(scalar, { minLength: 7, maxLength: 7 });
const filled = (shape: string, scalars: string[]) =>
  shape.split(HOLE).reduce((text, part, at) => text + scalars[at % scalars.length] + part);
const pair = fc
  .tuple(record, values, values)
  .filter(([shape]) => !shape.includes('__proto__'))
  .map(([shape, first, second]) => [filled(shape, first), filled(shape, second)])
  .filter(([sample]) => sample.length <= 4096 && !sample.includes('\ufffd'));

/** Those of its outermost fields whose bits are set. */
const someFields = (sample: string, bits: number) =>
  new Set(Object.keys(JSON.parse(sample)).filter((_, at) => (bits >> at) & 1));

test('a record of a known shape is read as JSON.parse reads it', { timeout: TIMEOUT_MS }, () => {
  const property = fc.property(pair, fc.nat(31), ([sample, text], bits) => {
    const [bytes, shapes] = [Buffer.from(text), taught(sample)];
    for (const wanted of [undefined, someFields(sample, bits), someFields(sample, ~bits)])
      expectSame(parsed(shapes, bytes, undefined, wanted), bytes, wanted);
  });
  fc.assert(property, RUNS);
});

test('a damaged record is read as JSON.parse reads it, or not at all', { timeout: TIMEOUT_MS }, () => {
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from('"\\-+.eE019 ,:{}[]tn')));
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(2), fc.array(byte, { maxLength: 2 })), {
    minLength: 20,
    maxLength: 20,
  });
  let accepted = 0;
  const property = fc.property(pair, edits, fc.constantFrom('', '5', '.5', '"', '}'), ([sample, text], all, after) => {
    const [shapes, some] = [taught(sample), someFields(sample, all[0][0])];
    for (const [place, removed, added] of all) {
      const whole = [...Buffer.from(text)];
      const bytes = Buffer.from(whole.toSpliced(place % whole.length, removed, ...added));
      const [value, narrow] = [parsed(shapes, bytes, after), parsed(shapes, bytes, after, some)];
      if (narrow !== undefined) expectSame(narrow, bytes, some);
      if (value === undefined) continue;
      accepted++;
      expectSame(value, bytes);
    }
  });
  fc.assert(property, RUNS);
  expect(accepted).toBeGreaterThan(RUNS.numRuns);
});

test('what needs care is left to the general parser', () => {
  const shapes = taught('{"id":1}');
  for (const id of ['9007199254740993', '1e3', '01', '1.', '-', '"\\n"', '[1]', 'nul']) {
    expect(parsed(shapes, Buffer.from(`{"id":${id}}`)), id).toBeUndefined();
  }
  expect(parsed(shapes, Buffer.from('{"id":-0}'))).toStrictEqual({ id: -0 });
  const inherited = '{"\\u005f_proto__":{"admin":true}}';
  expect(parsed(taught(inherited), Buffer.from(inherited))).toBeUndefined();
});
