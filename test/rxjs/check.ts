import assert from 'node:assert/strict';
import { actualFor, expectedFor, type Input } from './oracle.js';
import { compiled, drawing, seeded } from './pipelines.js';

const KEYS = ['a', 'b'];

/** Draws a pipeline, its input and its disturbances, and compares the engine with RxJS. */
export async function check(seed: number) {
  const random = seeded(seed);
  const text = drawing(random)(seed % 3);
  const pipeline = compiled(text);
  let time = 1000;
  const inputs: Input[] = Array.from({ length: 2 + random.below(14) }, () => {
    time += random.pick([0, 5, 10, 10, 20, 60]);
    return { key: random.pick(KEYS), time, value: random.below(12) };
  });
  const endsAt = time + random.pick([5, 10, 40]);
  const rebuilds = random.pick([0, 0.3, 1]);
  const driver = await actualFor(pipeline, inputs, endsAt, async (driver, service, next) => {
    if (random.chance(0.4)) await driver.advanceTo(next - 1 - random.below(2) * 10);
    if (random.chance(rebuilds)) driver.restart();
    if (random.chance(rebuilds / 3)) driver.swap(service);
  });

  for (const key of KEYS) {
    const own = inputs.filter((input) => input.key === key);
    if (own.length === 0) continue;
    const expected = expectedFor(pipeline, own, endsAt);
    if (!expected) continue;
    const { outputs, failedAt, isEndless } = expected;
    // From there on the two differ by design: an error that nothing catches is a dead letter, and all must end.
    const until = Math.min(failedAt, isEndless || failedAt < Infinity ? endsAt : Infinity);
    const before = ([at]) => at < until;
    const actual = driver.output.flatMap(({ key: other, output }) => (other === key ? [output] : []));
    const story = `seed ${seed}: ${text} on ${own.map(({ time, value }) => `${value}@${time}`)} until ${endsAt}`;
    const letters = driver.deadLetters.filter((letter) => letter.key === key).map(({ error }) => error);
    if (failedAt < endsAt) assert.notDeepEqual(letters, [], story);
    else if (until === Infinity) assert.deepEqual(letters, [], story);
    assert.equal(actual.filter(before).join(' '), outputs.filter(before).join(' '), story);
  }
}
