import { join } from 'node:path';
import * as stock from 'rxjs';
import * as stockOperators from 'rxjs/operators';
import { expect, it } from 'vitest';
import { rxjs, rxjsOperators } from '../../src/operators/rxjs/index.js';
import { compileService } from '../../src/runtime/modules/compile.js';
import { checkDurability } from '../../src/runtime/modules/durability/check.js';
import { testService } from '../../src/testing/index.js';
import { scratch } from '../support/scratch.js';
import { blocks, proseOf } from './pages.js';

const PAGE = 'docs/rxjs.md';
const MODULES = [
  { module: 'rxjs', theirs: stock, ours: rxjs },
  { module: 'rxjs/operators', theirs: stockOperators, ours: rxjsOperators },
];

const namesOf = (exports: object) =>
  Object.keys(exports).filter((name) => !/^(default|__esModule|module\.exports)$/.test(name));

/** Asks the check itself, with a file that uses one export on each line. */
async function refusedAmong(module: string, names: string[]): Promise<string[]> {
  const lines = [
    `import * as rx from '${module}';`,
    ...names.map((name) => `use(new rx.${name}());`),
    'export default {};',
  ];
  const file = join(scratch({ 'all.ts': lines.join('\n') }), 'all.ts');
  const { refusals } = checkDurability(await compileService({ module: file }));
  return refusals.map(({ place }) => names[place.line - 2]);
}

it('has each export of RxJS in the table once, in the group that the code gives it', async () => {
  const expected = new Set<string>();
  for (const { module, theirs, ours } of MODULES) {
    const refused = await refusedAmong(module, namesOf(theirs));
    for (const name of namesOf(theirs)) {
      const allowed = ours[name] === theirs[name] ? "RxJS's own" : 'Durable';
      expected.add(`${name}: ${refused.includes(name) ? 'Refused' : allowed}`);
    }
  }
  const rows = [
    ...proseOf(PAGE)
      .split('## Every export')[1]
      .matchAll(/^\| (.+?) +\| (.+?) \|/gm),
  ];
  const listed = rows.flatMap(([, group, names]) =>
    [...names.matchAll(/`(\w+)`/g)].map(([, name]) => `${name}: ${group}`),
  );
  expect(listed.sort()).toEqual([...expected].sort());
});

it("reports only the van whose door stays open, in the page's first example", async () => {
  const { code } = blocks('ts').find(({ file }) => file === PAGE);
  const driver = testService(join(scratch({ 'doors.ts': code }), 'doors.ts'));
  const fix = (vehicle: string, door: string, minute: number) => ({ vehicle, door, time: minute * 60_000 });
  await driver.send([fix('a', 'open', 0), fix('b', 'open', 1), fix('a', 'open', 5), fix('b', 'closed', 6)]);
  driver.restart();
  await driver.advanceTo(599_999);
  expect(driver.output).toEqual([]);
  await driver.advanceTo(3_600_000);
  expect([driver.output, driver.deadLetters]).toEqual([[fix('a', 'open', 0)], []]);
});
