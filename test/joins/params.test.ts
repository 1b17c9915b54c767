import { param, paramSchema, zoneIndex } from 'contraflow';
import { expect, test } from 'vitest';

const read = paramSchema({
  limit: param.number({ default: 50, min: 1, max: 200 }),
  size: param.duration('30s', { min: '1s' }),
  mode: param.oneOf(['mean', 'peak'], 'mean'),
  on: param.boolean(true),
  name: param.text(),
  zones: param.data(zoneIndex),
});

test('defaults fill in for what is left out or empty, and text is converted', () => {
  expect(read({ limit: null, size: '' })).toEqual({ limit: 50, size: 30_000, mode: 'mean', on: true });
  const given = { limit: ' 7.5', size: '1m30s', mode: 'Peak', on: 'no', name: 550 };
  expect(read(given)).toEqual({ limit: 7.5, size: 90_000, mode: 'peak', on: false, name: '550' });
});

test.each([
  [{ limt: 1 }, 'there is no parameter "limt". Did you mean "limit"?'],
  [{ limit: 0 }, '"limit" cannot be 0; it takes a number from 1 to 200'],
  [{ limit: '50 km/h' }, '"limit" cannot be "50 km/h"'],
  [{ size: 30 }, '"size" needs a unit; write 30s'],
  [{ size: '10ms' }, 'a duration of 1s or more'],
  [{ mode: 'max', on: 'maybe' }, /one of mean, peak\n.*true or false/],
  [{ zones: [] }, '"zones" is not valid: zones must be GeoJSON'],
])('%j is refused', (given, message) => {
  expect(() => read(given)).toThrow(message);
});

test('a parameter with no default is required unless it is made optional', () => {
  const strict = paramSchema({ a: param.number(), b: param.required(param.data()), c: param.optional(param.number()) });
  expect(() => strict({})).toThrow(/^"a" is missing; give it a number\n {2}"b" is missing$/);
});
