/** A user's own connectors, from the workflow file to the running command line. */

import { existsSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import Ajv from 'ajv';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { redact } from '../../src/base/redaction.js';
import { connectSource } from '../../src/connector/connect.js';
import { loadSpec, loadWorkflow } from '../../src/runtime/load/load-workflow.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { keepsPosition } from '../../src/workflow/connectors.js';
import { workflowJsonSchema } from '../../src/workflow/schema/json-schema.js';
import { cli, startRun } from '../support/cli.js';
import { readLines } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

const sinkWith = (keys: string) => `
  import { defineSink, param, paramSchema } from 'contraflow';
  export default defineSink({ ${keys}, open: () => ({ write() {} }) });`;

const NESTED = "require('zod').object({ licence: require('zod').string() }).optional()";

const workflowWith = (sink: string) =>
  `sources:\n  in: { type: http }\nsinks:\n  out:\n    from: in\n${sink.replace(/^/gm, '    ')}\n`;

async function load(sink: string, files: Record<string, string>, env = {}) {
  const folder = scratch({ 'w.yaml': workflowWith(sink), ...files });
  if (!existsSync(join(folder, 'node_modules'))) symlinkSync(resolve('node_modules'), join(folder, 'node_modules'));
  return loadWorkflow(join(folder, 'w.yaml'), env).then(
    ({ spec }) => spec,
    (error) => error.message.replaceAll(`${folder}/`, ''),
  );
}

describe('settings', () => {
  const PARAMS = '{ table: param.required(param.text()), batch: param.number({ default: 5, max: 10 }) }';
  const ZOD =
    "require('zod').object({ table: require('zod').string(), batch: require('zod').number().max(10).default(5) })";

  it.each([
    ['a map of params', PARAMS],
    ['a paramSchema', `paramSchema(${PARAMS})`],
    ['a Standard Schema', ZOD],
    ['a strict Standard Schema', `${ZOD}.strict()`],
  ])('are checked by %s, with a line and a suggestion', async (_name, settings) => {
    const files = { 's.ts': sinkWith(`settings: ${settings}, docs: { table: 'Takes the rows.' }`) };
    const faults = (await load('type: ./s.ts\ntabel: trips\nbatch: 11', files)).split(/\n(?! )/);
    expect(faults).toEqual([
      expect.stringMatching(/^w.yaml:4:3: sinks.out.table .*is missing\n {2}Takes the rows.$/),
      'w.yaml:7:5: sinks.out.tabel is not a known key\n  Did you mean "table"?',
      expect.stringMatching(/^w.yaml:8:5: sinks.out.batch .*10/),
    ]);
    expect(await load('type: ./s.ts\ntable: trips\nbatch: 7', files)).toMatchObject({ sinks: { out: { batch: 7 } } });
  });

  it('pass as a spec that another process has compiled, with the module gone', async () => {
    const files = { 's.ts': sinkWith("settings: { every: param.duration('1s') }") };
    const spec = await load('type: ./s.ts\nevery: 5s', files);
    rmSync(spec.sinks.out.type);
    expect(await loadSpec(JSON.parse(JSON.stringify(spec)))).toEqual(spec);
  });

  it('are hidden if they are declared as secrets or named like one, and stay text', async () => {
    const files = { 's.ts': sinkWith("secrets: ['dsn']") };
    const spec = await load(`type: ./s.ts\ndsn: 918273645\napiToken: \${A}\ntable: \${B}`, files, {
      A: 'tok-en-1',
      B: 'trips',
    });
    expect(spec.sinks.out.dsn).toBe('918273645');
    expect(redact('918273645 tok-en-1 trips')).toBe('*** *** trips');
  });

  it('are hidden if they are declared as nested secrets', async () => {
    const files = { 's.ts': sinkWith(`settings: { db: ${NESTED} }, secrets: ['db.licence']`) };
    await load('type: ./s.ts\ndb: { licence: nested-value }', files);
    expect(redact('nested-value')).toBe('***');
  });

  it("go through the connector's own check, with paths made absolute", async () => {
    const files = {
      's.ts': sinkWith(
        "paths: { dir: 'any' }, check({ dir }) { throw new Error('no room in ' + dir + (dir[0] === '/')) }",
      ),
    };
    expect(await load('type: ./s.ts\ndir: out', files)).toBe('w.yaml:4:3: sinks.out: no room in outtrue');
  });

  it("are not flagged by the editor's schema, though a misspelt built-in type is", () => {
    const valid = new Ajv({ strict: false }).compile(workflowJsonSchema());
    const withSink = (out) => valid({ sources: { in: { type: './in.ts', every: 5, time: 'ts' } }, sinks: { out } });
    const types = ['./s.ts', 'contraflow-sink-x', '@acme/sink', 'mqqt'];
    expect(types.map((type) => withSink({ type, from: 'in', any: { thing: 1 } }))).toEqual([true, true, true, false]);
    expect(withSink({ type: './s.ts' })).toBe(false);
  });
});

describe('a module', () => {
  it.each([
    ['is missing', undefined, /^w.yaml:6:5: the module s.ts does not exist$/],
    ['does not compile', 'export default {\n  a b }', /^s.ts:2:5: Expected "}"/],
    ['imports what is not installed', "import 'no-such-package';", /^s.ts:1:8: cannot find "no-such-package"/],
    ['throws', "\nthrow new Error('no');", /^s.ts:2:\d+: the module threw while loading: no$/],
    ['has no default export', 'export const a = 1;', /^w.yaml:6:5: s.ts has no default export\n.*defineSink/],
    ['exports something else', 'export default { open() {} };', /^w.yaml:6:5: s.ts exports no connector/],
    [
      'exports a source',
      sinkWith('docs: {}').replaceAll('defineSink', 'defineSource'),
      /s.ts exports a source, not a sink/,
    ],
    ['misspells a key', sinkWith('setings: {}'), /"setings", which it does not take\n {2}Did you mean "settings"\?/],
    ['takes a common name', sinkWith('settings: { from: param.text() }'), /declares the setting "from"/],
    [
      'misspells a secret',
      sinkWith("settings: { licence: param.text() }, secrets: ['license']"),
      /^w.yaml:6:5: s.ts names "license" in secrets, but declares no such setting\n {2}Did you mean "licence"\?$/,
    ],
    [
      'misspells a path',
      sinkWith("settings: paramSchema({ file: param.text() }), paths: { fiel: 'any' }"),
      /names "fiel" in paths, .*\n {2}Did you mean "file"\?$/,
    ],
    [
      'misspells a nested secret',
      sinkWith(`settings: { db: ${NESTED} }, secrets: ['db.license']`),
      /names "db.license" in secrets, .*\n {2}Did you mean "licence"\?$/,
    ],
    ['gives one secret with no list', sinkWith("secrets: 'dsn'"), /gives secrets that are not a list/],
  ])('that %s is named in one problem', async (_name, code, problem) => {
    expect(await load('type: ./s.ts', code ? { 's.ts': code } : {})).toMatch(problem);
  });

  it('is found as a package, even one that only `import` can load', async () => {
    const files = {
      'node_modules/@acme/sink/package.json': JSON.stringify({ type: 'module', exports: { import: './main.js' } }),
      'node_modules/@acme/sink/main.js': sinkWith('settings: {}'),
    };
    expect(await load('type: "@acme/sink"', files)).toMatchObject({ sinks: { out: { type: '@acme/sink' } } });
    expect(await load('type: "@acme/snik"', files)).toMatch(
      /^w.yaml:6:5: .*neither built in nor a package.*\n.*npm install/,
    );
  });
});

it('keeps the position of a source whose module has only moved to another folder', () => {
  const at = (type: string, url = 'a') => ({ type, url, traits: { ownPosition: true, positionDependsOn: ['url'] } });
  const others = [at('/laptop/events.ts'), at('/srv/other.ts'), at('/srv/events.ts', 'b'), { type: 'mqtt' }];
  expect(others.map((other) => keepsPosition(at('/srv/events.ts'), other))).toEqual([true, false, false, false]);
});

it('refuses the result of a poll that has an unknown key, and stores none of it', async () => {
  const open = () => ({ poll: () => ({ values: [1], positon: '1' }) });
  const source = connectSource({ open, traits: {} }, {}, { name: 'in', log: silentLogger });
  const inlet = { append: vi.fn(), connected: vi.fn(), stored: async () => {} };
  await source.start(inlet);
  await until(() => inlet.connected.mock.calls.length);
  await source.stop();
  expect(inlet.connected.mock.calls[0]).toEqual([
    false,
    'poll() gave the unknown key "positon". Did you mean "position"?',
  ]);
  expect(inlet.append).not.toHaveBeenCalled();
});

it('runs a poller into a sink that fails at first, through an apply and a kill, with its secret sealed', async () => {
  const sink = (version: number) => `
    import { appendFileSync, existsSync } from 'node:fs';
    import { defineSink } from 'contraflow';
    export default defineSink({
      open: (settings) => ({
        write: async (records) => {
          if (!existsSync('up')) throw new Error('cannot reach ' + settings.dsn);
          appendFileSync('out.ndjson', records.map((record) => JSON.stringify({ ...record, version: ${version} }) + '\\n').join(''));
        },
      }),
    });`;
  const folder = scratch({
    'w.yaml': `
sources:
  in: { type: ./count.ts, file: limit }
sinks:
  out: { from: in, type: ./sink.ts, dsn: "\${DB_PASSWORD}", plain: "\${PLAIN}" }`,
    'count.ts': `
      import { readFileSync } from 'node:fs';
      import { defineSource, param } from 'contraflow';
      export default defineSource({
        settings: { file: param.required(param.text()) },
        paths: { file: 'input' },
        open: ({ file }) => ({
          every: '20ms',
          poll(after = '0') {
            const n = Number(after) + 1;
            return n > Number(readFileSync(file, 'utf8')) ? { values: [] } : { values: [{ n }], position: String(n) };
          },
        }),
      });`,
    'sink.ts': sink(1),
    limit: '3',
  });
  const options = { cwd: folder, env: { DB_PASSWORD: 'hunter2-hunter2', PLAIN: 'only-sealed-value' } };
  const status = async () => JSON.parse((await cli(['status', '--json'], options)).stdout).workflows[0];
  const delivered = (count: number) =>
    until(() => existsSync(join(folder, 'out.ndjson')) && readLines(folder).length >= count);

  const first = await startRun([join(folder, 'w.yaml')], options);
  const failing = await until(async () => (await status()).sinks.find(({ problem }) => problem));
  expect(failing).toMatchObject({ type: 'sink.ts', problem: 'cannot reach ***' });
  writeFileSync(join(folder, 'up'), '');
  await delivered(3);

  writeFileSync(join(folder, 'sink.ts'), sink(2));
  expect(await cli(['apply', 'w.yaml'], options)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('sink out: new code'),
  });
  writeFileSync(join(folder, 'limit'), '5');
  await delivered(5);
  await first.kill();

  writeFileSync(join(folder, 'limit'), '6');
  const second = await startRun([join(folder, 'w.yaml')], options);
  await until(() => readLines(folder).some(({ value }) => value.n === 6));
  await second.stop();
  const once = new Map(readLines(folder).map((record) => [record.id, record]));
  expect([...once.values()].map(({ value }) => value.n)).toEqual([1, 2, 3, 4, 5, 6]);
  expect([readLines(folder)[0].version, readLines(folder)[4].version]).toEqual([1, 2]);

  const stored = readdirSync(join(folder, '.contraflow'), { recursive: true, withFileTypes: true }).filter((entry) =>
    entry.isFile(),
  );
  const texts = [
    first.output.stderr,
    ...stored.map((entry) => readFileSync(join(entry.parentPath, entry.name), 'latin1')),
  ];
  expect(texts.filter((text) => /hunter2|only-sealed/.test(text))).toEqual([]);
});

describe('what a connector prints or throws', () => {
  const LICENCE = 'Zq9-hunter2-XYZ';
  const run = (statement: string) => {
    const cwd = scratch({
      'w.yaml': `
sources:
  in: { type: ./in.ts, licence: ${LICENCE} }
sinks:
  out: { from: in, type: stdout }`,
      'node_modules/chatty/index.js': "module.exports = (text) => console.log('package', text);",
      'in.ts': `import { defineSource } from 'contraflow';
        import chatty from 'chatty';
        export default defineSource({ finite: true, secrets: ['licence'], open: ({ licence }) => ({ async *read() {
          ${statement};
          yield { messages: [{ payload: '{"n":1}' }], position: '1' };
        } }) });`,
    });
    return cli(['run', 'w.yaml', '--port', '0'], { cwd });
  };

  it('goes to stderr with its secrets hidden, also from a package', async () => {
    const { code, stdout, stderr } = await run(
      "console.log('log', licence); console.error({ licence }); chatty(licence)",
    );
    expect([code, stdout]).toEqual([0, '{"n":1}\n']);
    expect(stderr).toContain("log ***\n{ licence: '***' }\npackage ***\n");
  });

  it('goes to stderr in an embedding program too', async () => {
    const stderr = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
    onTestFinished(() => stderr.mockRestore());
    const files = { 's.ts': sinkWith("secrets: ['dsn'], check({ dsn }) { console.log('at', dsn); }") };
    await load('type: ./s.ts\ndsn: embedded-value', files);
    expect(stderr).toHaveBeenCalledWith('at ***\n');
  });

  it.each([
    ['in a timer', "setTimeout(() => { throw new Error('boom ' + licence); })"],
    ['in a promise', "Promise.reject(new Error('boom ' + licence))"],
  ])('%s ends the process, with its secrets hidden and its own line', async (_where, statement) => {
    const { code, stderr } = await run(`${statement}; await new Promise((done) => setTimeout(done, 60_000))`);
    expect(code).toBe(1);
    expect(stderr).toMatch(/^error: nothing caught Error: boom \*\*\*\n +at .*\/in\.ts:4:\d+/m);
    expect(stderr).not.toMatch(/hunter2|contraflow-service-/);
  });
});

describe('a start with a connector that does not compile', () => {
  const BROKEN = 'export default {\n  a b }';
  const sourceWith = (keys: string) =>
    `import { defineSource } from 'contraflow'; export default defineSource({ ${keys} });`;
  const project = (source: string) =>
    scratch({
      'w.yaml': 'sources:\n  in: { type: ./in.ts }\nsinks:\n  out: { from: in, type: file, path: out.ndjson }',
      'in.ts': source,
    });

  it('runs the stored plan and logs the refusal', async () => {
    const poll =
      'poll: (after) => ({ values: after === process.env.N ? [] : [{ n: process.env.N }], position: process.env.N })';
    const folder = project(sourceWith(`open: () => ({ ${poll} })`));
    const runUntilDelivered = async (N: string) => {
      const run = await startRun([join(folder, 'w.yaml')], { cwd: folder, env: { N } });
      await until(() => existsSync(join(folder, 'out.ndjson')) && readLines(folder).some(({ n }) => n === N));
      await run.stop();
      return run.output.stderr;
    };
    await runUntilDelivered('1');
    writeFileSync(join(folder, 'in.ts'), BROKEN);
    expect(await runUntilDelivered('2')).toMatch(/^(?=.*in\.ts:2:5: Expected).*the stored plan runs instead/m);
  });

  it('is refused if nothing is stored, and for a batch job', async () => {
    const folder = project(BROKEN);
    const run = () => cli(['run', 'w.yaml', '--port', '0'], { cwd: folder });
    const refusal = { code: 1, stderr: expect.stringContaining('in.ts:2:5: Expected') };
    expect(await run()).toMatchObject(refusal);
    const read = "async *read() { yield { messages: [{ payload: '{}' }], position: '1' }; }";
    writeFileSync(join(folder, 'in.ts'), sourceWith(`finite: true, open: () => ({ ${read} })`));
    expect(await run()).toMatchObject({ code: 0 });
    writeFileSync(join(folder, 'in.ts'), BROKEN);
    expect(await run()).toMatchObject(refusal);
  });
});
