import { testService } from 'contraflow/testing';
import { expect, test } from 'vitest';
import transformation from '../../src/services/transformation.js';

const record = { type: 'detection', time: 5, vehicle: 'van', speed: 10, length: 3.048, kind: 'car' };

async function transform(params: Record<string, unknown>, input: Record<string, unknown> = record) {
  const driver = testService(transformation, { params });
  await driver.send(input);
  return driver.output[0] ?? driver.deadLetters[0].error;
}

test('with no params a record passes as it is', async () => {
  expect(await transform({})).toEqual(record);
});

test('fields are kept, converted and renamed by the names that they arrive with', async () => {
  const convert = { speed: 'm/s to km/h', length: 'M to FT', absent: 'C to F' };
  const result = await transform({ keep: 'speed, length, kind', drop: ['kind'], convert, rename: { speed: 'kmh' } });
  expect(result).toEqual({ type: 'detection', time: 5, kmh: expect.closeTo(36, 9), length: expect.closeTo(10, 9) });
});

test('a renamed field replaces one of that name, and two can be swapped', async () => {
  expect(await transform({ rename: { a: 'b' } }, { a: 1, b: 2 })).toEqual({ b: 1 });
  expect(await transform({ rename: { a: 'b', b: 'a' } }, { a: 1, b: 2 })).toEqual({ a: 2, b: 1 });
});

test('a pseudonym is the start of the HMAC', async () => {
  // Test case 1 of RFC 4231.
  expect(await transform({ secret: '\x0b'.repeat(20) }, { vehicle: 'Hi There' })).toEqual({
    vehicle: 'b0344c61d8db3853',
  });
});

test('a value that cannot be converted is a dead letter that names the field', async () => {
  expect(await transform({ convert: { kind: 'm to km' } })).toContain('"kind" cannot be converted');
});

test.each([
  [{ pseudonymise: ['vehicle'] }, 'need a "secret"'],
  [{ secret: 'short' }, '16 characters'],
  [{ convert: { speed: 'km/h' } }, 'must name two units'],
  [{ convert: { speed: 'm/s to km' } }, 'm/s is a speed and km is a length'],
  [{ convert: { speed: 'm/s to kph' } }, 'there is no unit "kph"'],
  [{ keep: { speed: true } }, 'a list of field names'],
])('%j is refused', async (params, message) => {
  await expect(transform(params)).rejects.toThrow(message);
});
