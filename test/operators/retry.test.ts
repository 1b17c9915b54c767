import { defineService, mapAsync } from 'contraflow';
import { testService } from 'contraflow/testing';
import { expect, test } from 'vitest';

/** Each record's call fails with its errors in turn, and then gives the record's name. */
async function run(options, errors: Record<string, unknown[]>) {
  const calls = [];
  const call = async (name: string) => {
    calls.push(name);
    const error = errors[name].shift();
    if (error === 'hang') await new Promise(() => {});
    if (error) throw error;
    return name;
  };
  const service = await testService(defineService({ pipeline: (names$) => names$.pipe(mapAsync(call, options)) }));
  await service.send(Object.keys(errors));
  return { calls: calls.join(''), output: service.output, failed: service.deadLetters.map(({ record }) => record) };
}

const down = () => new Error('503');

test('a call is tried until it works, and those behind it wait their turn', async () => {
  const errors = { a: [down(), new TypeError('fetch failed', { cause: down() }), 'hang'], b: [] };
  expect(await run({ retry: { delay: 1 }, timeout: 30 }, errors)).toEqual({
    calls: 'aaaab',
    output: ['a', 'b'],
    failed: [],
  });
});

test('a fault in the code and a bad request are not tried again, and a refusal of access is', async () => {
  const answer = (status: number) => Object.assign(down(), { response: { status } });
  const errors = { a: [new TypeError('x is undefined')], b: [answer(404)], c: [answer(429)], d: [answer(401)] };
  expect(await run({ retry: true }, errors)).toEqual({ calls: 'abccdd', output: ['c', 'd'], failed: ['a', 'b'] });
});

test('a count, a time and `when` end the tries', async () => {
  const many = () => Array.from({ length: 1000 }, down);
  expect(await run({ retry: 2 }, { a: many() })).toMatchObject({ calls: 'aaa', failed: ['a'] });
  expect(await run({ retry: '50ms' }, { a: many() })).toMatchObject({ failed: ['a'] });
  const when = (error) => error instanceof TypeError;
  expect(await run({ retry: { when } }, { a: [down()], b: [new TypeError()] })).toMatchObject({
    calls: 'abb',
    failed: ['a'],
  });
});

test('a retry that cannot be meant is refused', () => {
  expect(() => mapAsync(String, { retry: { attempts: 3 } })).toThrow(
    'has no "attempts"; it takes count, for, delay, when',
  );
  expect(() => mapAsync(String, { retry: 'forever' })).toThrow('"forever" is not a duration');
});
