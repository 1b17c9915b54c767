import { readFileSync } from 'node:fs';
import { globSync } from 'tinyglobby';
import { expect, test } from 'vitest';
import { adviceInPageWords, inPageWords, reasonInPageWords } from '../../dashboard/wording.js';

test('the page names its own controls where the runtime names flags', () => {
  expect(adviceInPageWords('Keep the key as it was, or pass --reset-state to drop the state.')).toBe(
    'Keep the key as it was, or choose “Start empty” to drop the state.',
  );
  expect(reasonInPageWords('it is read\n  Pass --subtree to remove them all. Or use a new --data-dir.')).toBe(
    'it is read\n  Choose “Remove all that is downstream too” to remove them all.',
  );
  expect(inPageWords('no depot for van--from-oslo --7')).toBe('no depot for van--from-oslo --7');
});

test('no refusal of a change reaches the page with a flag in it', () => {
  const files = globSync([
    'src/runtime/{changes,forks}/*.ts',
    'src/workflow/{edits,plan*}.ts',
    'src/cluster/plan-store.ts',
  ]);
  const texts = files.flatMap((file) =>
    readFileSync(file, 'utf8')
      .split('\n')
      .filter((line) => !/^\s*(\/?\*|\/\/)/.test(line) && / --[a-z]|`contraflow /.test(line)),
  );
  expect(texts.length).toBeGreaterThan(10);
  const shown = texts.map((line) => (/message|Error\(/.test(line) ? inPageWords(line) : adviceInPageWords(line)));
  expect(shown.filter((line) => / --[a-z]|`contraflow /.test(line))).toEqual([]);
});
