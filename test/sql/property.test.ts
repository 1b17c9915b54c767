/** `SEEDS=5000 npm test -- sql/property` runs more seeds, and `FIRST_SEED=42 SEEDS=1` runs one again. */

import { expect, test } from 'vitest';
import { windowGrid } from '../../src/operators/window-grid.js';
import { drawExpression } from './support/drawn-expressions.js';
import { type Dice, type DrawnInput, dice, drawInput, loadInput } from './support/drawn-input.js';
import { QueryDrawer, type Rows } from './support/drawn-queries.js';
import { difference, openOracle, ours } from './support/oracle.js';
import { INPUTS, runQuery, startQuery } from './support/queries.js';
import { shapes, shapesWithManySubkeys } from './support/shapes.js';

const FIRST_SEED = Number(process.env.FIRST_SEED ?? 0);
const SEEDS = Number(process.env.SEEDS ?? 12);

const oracle = await openOracle();

type Check = (dice: Dice, note: (query: string) => string) => Promise<string | undefined>;

/** `check` notes each query that it runs, and says what is wrong. `share` scales the number of seeds. */
function property(name: string, check: Check, share = 1) {
  test(name, { timeout: 120_000 + SEEDS * 1000 }, async () => {
    const failures: string[] = [];
    for (let seed = FIRST_SEED; seed < FIRST_SEED + SEEDS * share; seed++) {
      const queries: string[] = [];
      const note = (query: string) => queries[queries.push(ours(query)) - 1];
      const fault = await check(dice(seed * 101 + name.length), note).catch(String);
      if (fault) failures.push(`seed ${seed}: ${fault}\n${queries.join('\n')}`);
    }
    // The shortest are the easiest to read.
    const shortest = failures.sort((a, b) => a.length - b.length).slice(0, 4);
    expect(failures.length, shortest.join('\n\n')).toBe(0);
  });
}

async function inputFor(dice: Dice, count = dice.int(5, 50)) {
  const input = drawInput(dice, count);
  await loadInput(oracle, input);
  return input;
}

type Started = Awaited<ReturnType<typeof startQuery>> & { text: string };

/** Runs a chain of queries, with the clock moved, and each query swapped and restored, at random points. */
async function play(
  { chance, int, pick }: Dice,
  { arrivals, unit }: DrawnInput,
  chain: Started[],
  falls: boolean,
  lateness: number,
) {
  const [first, second] = chain;
  const { size, hop, timezone } = first.output?.grid ?? {};
  const endOf = (row): number => row.window_end ?? windowGrid(size, hop, timezone).endOf(row.window_start);
  const tick = async (move: (driver: Started['driver']) => Promise<void>) => {
    await move(first.driver);
    if (!second) return;
    for (const row of first.driver.take()) await second.driver.send(row, { input: 'first', time: endOf(row) - 1 });
    await move(second.driver);
  };
  const rate = Math.min(1, 30 / arrivals.length);
  for (const [at, { input, record }] of arrivals.entries()) {
    await first.driver.send(record, { input });
    if (!chance(rate)) continue;
    const earliest = Math.min(...arrivals.slice(at + 1).map((next) => next.record.time), record.time + 9 * unit);
    const [watermark, horizon] = [earliest + lateness - pick(1, 1, unit), record.time + int(0, 30) * unit];
    if (chance(0.5)) await tick((driver) => driver.advanceTo(watermark));
    if (falls && chance(0.3)) await tick((driver) => driver.idleUntil(horizon));
    const { driver, swap, text } = pick(...chain);
    if (chance(0.08)) driver.restart();
    if (chance(0.04)) await swap(`SELECT *, 1 AS added FROM (${text})`);
  }
  await tick((driver) => driver.end());
  return {
    output: chain.at(-1).driver.output.map(({ added, ...row }) => row),
    letters: chain.flatMap(({ driver }) => driver.deadLetters),
  };
}

interface Case {
  input: DrawnInput;
  rows: Partial<Rows>;
  /** Each but the first reads the one before, as `first`. */
  texts: string[];
  final?: boolean;
}

/** A revised session may have grown at either end, or joined others. An id ends with the start. */
function dropSessionsWithin(rows: Map<string, Record<string, unknown>>, session: Record<string, unknown>) {
  const groupOf = (id: unknown) => String(id).replace(/\d+$/, '');
  for (const [id, { window_start: start }] of rows)
    if (groupOf(id) === groupOf(session.id) && start >= session.window_start && start < session.window_end)
      rows.delete(id);
}

async function compare(dice: Dice, note: (query: string) => string, { input, rows, texts, final = false }: Case) {
  const chain: Started[] = [];
  const allowedLatenessMs = dice.pick(0, 0, 0, 3) * input.unit;
  for (const text of texts.map(note)) {
    const inputs = { ...INPUTS, first: { kind: 'service' as const, output: chain[0]?.output } };
    chain.push({ text, ...(await startQuery(text, { inputs, final, allowedLatenessMs, tables: { t: input.t } })) });
  }
  if (texts.length > 1) await oracle.rows(`CREATE OR REPLACE VIEW first AS ${texts[0]}`);
  const expected = await oracle.rows(texts.at(-1));
  const isTraceable = chain.length === 1 || chain[0].output.keys !== undefined;
  const falls = !rows.isHasty && !final && isTraceable && dice.chance(0.6);
  const { output, letters } = await play(dice, input, chain, falls, allowedLatenessMs);
  const how = `${falls ? 'with silences, ' : ''}${allowedLatenessMs} ms late: `;
  if (letters.length > 0) return `${how}${JSON.stringify(letters[0]).slice(0, 300)}`;
  const last = new Map();
  for (const { revised, ...row } of output) {
    if (last.has(row.id) && !rows.updates && !(falls && revised)) return `${how}${row.id} is given twice`;
    if (revised && rows.grid === undefined && rows.kind === 'windowed' && falls) dropSessionsWithin(last, row);
    last.set(row.id, row);
  }
  const fault = difference([...last.values()], expected, final ? [] : ['id']);
  return fault && how + fault;
}

function queries(name: string, draw: (drawer: QueryDrawer, dice: Dice) => Rows, { count = 0, final = false } = {}) {
  property(
    name,
    async (dice, note) => {
      const input = await inputFor(dice, count || undefined);
      const drawer = new QueryDrawer(dice, input);
      const rows = draw(drawer, dice);
      return compare(dice, note, { input, rows, texts: [drawer.text(rows)], final });
    },
    count ? 0.15 : 1,
  );
}

property('expressions give what DuckDB gives', async (dice, note) => {
  const input = await inputFor(dice, 30);
  const columns = Array.from({ length: 16 }, () => drawExpression(dice));
  const text = `SELECT id, ${columns.map((value, at) => `${value} AS c${at}`).join(', ')} FROM a`;
  const { output, deadLetters } = await runQuery(ours(text), input);
  const fault = deadLetters[0]?.error ?? difference(output, await oracle.rows(text), ['id']);
  const [, at] = /"c(\d+)"/.exec(fault) ?? [];
  if (at) note(`${columns[at]} of ${JSON.stringify(input.a.find(({ id }) => fault.includes(`"${id}"`)))}`);
  return fault;
});

queries('single steps', (drawer) => drawer.stream(1));
queries('steps upon steps', (drawer, { int }) => drawer.stream(int(2, 3)));
queries('sessions, and steps after them', (drawer, { int, chance }) => {
  const rows = drawer.inSessions(drawer.timed(int(0, 1)));
  return chance(0.5) ? rows : drawer.after(rows);
});
queries('GROUP BY with no window', (drawer, { int }) => drawer.running(drawer.timed(int(0, 2))));
queries('full joins', (drawer, { chance, int }) => {
  if (chance(0.5)) return drawer.joinedByInterval(drawer.timed(int(0, 1)), drawer.timed(0), 'FULL');
  const left = drawer.windowed(1);
  return drawer.joinedByWindow(left, drawer.windowed(1, left.grid), 'FULL');
});
queries('queries that wait for the end of a file', (drawer, { int }) => drawer.final(int(1, 2)), { final: true });
queries('long frames', (drawer) => drawer.overStream(drawer.timed(0)), { count: 500 });

property(
  'steps that group by different keys, with over 64 subkeys',
  async (dice, note) => {
    const input = await inputFor(dice, 400);
    expect(new Set(input.a.map((record) => record.u)).size).toBeGreaterThan(64);
    const faults = [];
    for (const [at, text] of shapesWithManySubkeys(input).entries())
      faults.push(await compare(dice, note, { input, rows: { isHasty: at > 0 }, texts: [text] }));
    return faults.find(Boolean);
  },
  0.04,
);

property(
  'shapes that are written out',
  async (dice) => {
    const input = await inputFor(dice);
    for (const { texts, ...rows } of shapes(dice, input)) {
      const fault = await compare(dice, ours, { input, rows, texts }).catch(String);
      if (fault) return `${fault}\n${ours(texts.join('\n'))}`;
    }
  },
  0.05,
);

property('a query that reads the windows of another', async (dice, note) => {
  const input = await inputFor(dice);
  const drawer = new QueryDrawer(dice, input);
  const inner = dice.chance(0.15) ? drawer.inSessions(drawer.timed(0)) : drawer.windowed(dice.int(1, 2));
  const first = drawer.text(inner);
  const rows = drawer.after({ ...inner, from: 'first' });
  return compare(dice, note, { input, rows, texts: [first, drawer.text(rows)] });
});

test('a frame of thousands of rows gives what DuckDB gives', async () => {
  const a = Array.from({ length: 8400 }, (_, time) => ({ time, x: Math.sin(time) * 100 }));
  await oracle.load('a', { time: 'BIGINT', x: 'DOUBLE' }, a);
  const text = `SELECT * FROM (SELECT time, stddev(x) OVER (ORDER BY time ROWS 4200 PRECEDING) AS spread FROM a)
    WHERE time % 50 = 0`;
  expect(difference((await runQuery(text, { a })).output, await oracle.rows(text), ['time'])).toBeUndefined();
});
