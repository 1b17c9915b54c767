import { expect, test } from 'vitest';
import { disjointFilters, sharedOverlapProblem } from '../../src/workflow/topics.js';
import { seeded } from '../chaos/support/random.js';

/** Section 4.7 of the MQTT specification. */
function matches(filter: string, topic: string): boolean {
  if (topic.startsWith('$') && /^[+#]/.test(filter)) return false;
  const walk = ([want, ...wants]: string[], levels: string[]) =>
    want === '#' ||
    (want === undefined
      ? levels.length === 0
      : levels.length > 0 && (want === '+' || want === levels[0]) && walk(wants, levels.slice(1)));
  return walk(filter.split('/'), topic.split('/'));
}

test('each topic that any pattern matches is brought by exactly one filter', () => {
  const random = seeded(1);
  const longer = (topics: string[]) => topics.flatMap((topic) => ['a', 'b', ''].map((level) => `${topic}/${level}`));
  const roots = ['a', 'b', '$s'];
  const topics = [...roots, ...longer(roots), ...longer(longer(roots))];
  const pattern = () => {
    const levels = Array.from({ length: random(3) }, () => ['a', 'b', '+'][random(3)]);
    return [['a', 'b', '+', '$s'][random(4)], ...levels, ...(random(4) ? [] : ['#'])].join('/');
  };
  for (let round = 0; round < 500; round++) {
    const patterns = Array.from({ length: 1 + random(4) }, pattern);
    const filters = disjointFilters(patterns);
    const wrong = topics.filter((topic) => {
      const copies = filters.filter((filter) => matches(filter, topic)).length;
      return copies > 1 || (copies === 0 && patterns.some((it) => matches(it, topic)));
    });
    expect(wrong, patterns.join(' ')).toEqual([]);
  }
});

test('filters are widened only where they overlap', () => {
  expect(disjointFilters(['a/{x}', 'b/+', 'a/1', '$SYS/#'])).toEqual(['b/+', 'a/+', '$SYS/#']);
  expect(disjointFilters(['$share/g/a/+/c', '$share/g/a/b/+'])).toEqual(['$share/g/a/+/+']);
  expect(sharedOverlapProblem(['$share/g/a/+', 'b/+'])).toBeUndefined();
  expect(sharedOverlapProblem(['$share/g/a/+', 'a/1'])).toMatch(/"\$share\/g\/a\/\+" and "a\/1" overlap/);
});
