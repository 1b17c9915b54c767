import { expect, test } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { fixes, LINE, running, service } from './support.js';

const holding = (value: string) =>
  `keyedScan('total', (total) => ({ n: total.n + 1, held: ${value} }), () => ({ n: 0 }))`;

/** The check of the code cannot tell that `wait` calls back later. */
const HIDDEN_DELAY = `(in$) => new rx.Observable((out) => { const wait = setTimeout; in$.subscribe((x) => wait(() => out.next(x), 50)); })`;

const BAD: [Parameters<typeof service>[0], RegExp, number][] = [
  [{ after: 'rx.map((total) => total.no.such)' }, /fails on 50 of 50 recent records/, LINE.after],
  [{ before: "rx.tap((fix) => { if (fix.i % 5 === 0) throw new Error('some'); })" }, /fails on .*: some/, LINE.before],
  [{ extra: 'migrate: { total: (old) => old.no.such },' }, /migrating 'total' from version 1/, LINE.extra],
  [{ before: 'rx.tap((fix) => { fix.seen = true; })' }, /alters a record or an old state/, LINE.before],
  [{ state: "keyedScan('total', (total) => { total.n++; return total; }, () => ({ n: 0 }))" }, /alters/, LINE.state],
  [{ state: holding('new (class Track {})()') }, /'total' holds an instance of Track/, LINE.state],
  [{ state: holding('new Map([[1, () => 1]])') }, /holds a function/, LINE.state],
  [{ state: holding('((ring) => Object.assign(ring, { ring }))({})') }, /holds a cycle/, LINE.state],
  [{ after: HIDDEN_DELAY }, /outside its record's turn/, LINE.after],
  [{ before: 'rx.tap((fix) => fix.i === 7 && process.exit(1))' }, /process\.exit/, LINE.before],
  [{ after: "rx.tap(async () => { throw new Error('adrift'); })" }, /nothing caught it: adrift/, LINE.after],
  [{ after: 'rx.tap(() => { for (;;); })' }, /endless loop/, LINE.after],
  [
    { after: 'rx.tap(() => { for (const all = []; ; ) all.push(new Array(1e6).fill(1)); })' },
    /memory|loop/,
    LINE.after,
  ],
  [{ key: '(fix) => fix.route' }, /key of "count" has changed.*"v0" now has "r"/, LINE.key],
  [
    {
      after:
        "keyedProcess('wait', { onRecord: (_, key) => key.setTimer(key.time + 60_000), onTimer: (key) => key.no.such })",
    },
    /timers.*in a timer of 'wait'/,
    LINE.after,
  ],
];

test('each bad version is refused at its line, with no message lost and the state untouched', async () => {
  const { deploy, send, feed, settled, file, folder, workflow } = await running();
  await feed(fixes(50));
  let sent = 50;
  for (const [parts, message, line] of BAD) {
    const refusal = deploy(service(parts)).catch((error) => error);
    // The first is tried on a known sample; the others while records arrive.
    if (parts !== BAD[0][0]) {
      await send(fixes(5, sent));
      sent += 5;
    }
    expect(await refusal, JSON.stringify(parts)).toMatchObject({
      code: 'CHANGE_REFUSED',
      problems: expect.arrayContaining([
        expect.objectContaining({
          message: expect.stringMatching(message),
          place: expect.objectContaining({ file, line }),
        }),
      ]),
    });
  }
  await feed(fixes(5, sent));
  await settled();
  const expected = fixes(sent + 5).map(({ vehicle, i }) => ({ n: Math.floor(i / 5) + 1, vehicle }));
  expect(readLines(folder)).toEqual(expected);
  expect((await workflow.history()).filter(({ outcome }) => outcome === 'refused')).toHaveLength(BAD.length);
});

test('a fault behind a filter for duplicates is found, though the state has seen the whole sample', async () => {
  const before = "dedupe('seen', { by: (fix) => fix.i, within: '1h' })";
  const { deploy, feed } = await running(service({ version: 1, before }));
  await feed(fixes(50));
  await expect(deploy(service({ before, after: 'rx.map((total) => total.no.such)' }))).rejects.toThrow(/50 of 50/);
  const unmigrated = "keyedScan('total', (total) => total.concat(1), () => [])";
  await expect(deploy(service({ before, state: unmigrated }))).rejects.toThrow(/concat is not a function/);
});

test('with no record to compare keys on, a key that is written differently needs a reset', async () => {
  const { deploy, feed } = await running();
  await feed(fixes(10));
  const rewritten = service({ key: '(fix) => fix.id' });
  await expect(deploy(rewritten, { trial: false })).rejects.toThrow(/written differently[\s\S]*--reset-state/);
  expect((await deploy(rewritten, { trial: false, resetState: true })).applied).toBe(true);
});

test('with no record to compare keys on, so does a change to a param that the key reads', async () => {
  const first = service({ version: 1, key: "(fix, { params }) => fix[params.by ?? 'vehicle']" });
  const { folder, feed, runtime } = await running(first);
  await feed(fixes(10));
  await runtime.stop();
  const { workflow } = await start(folder);
  await expect(workflow.deploy('count', undefined, { params: { by: 'route' } })).rejects.toThrow('reads params');
  expect((await workflow.deploy('count', undefined, { params: { limit: 1 } })).applied).toBe(true);
});
