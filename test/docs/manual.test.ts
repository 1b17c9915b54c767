import '../../src/app/connectors.js';
import { spawnSync } from 'node:child_process';
import { existsSync, symlinkSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { createProgram } from '../../src/cli/program.js';
import { parseQuery, planQuery } from '../../src/sql/plan/planner.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { scratch } from '../support/scratch.js';
import { anchorsOf, blocks, files, proseOf } from './pages.js';

it('type-checks every TypeScript block', () => {
  // Padded, so that the compiler's line numbers are the page's.
  const sources = blocks('ts').map(({ file, line, code }) => [`${file}.${line}.mts`, '\n'.repeat(line) + code]);
  expect(sources.length).toBeGreaterThan(10);
  const paths = {
    contraflow: [resolve('src/index.ts')],
    'contraflow/runtime': [resolve('src/app/runtime.ts')],
    'contraflow/scheduler': [resolve('src/scaler/public.ts')],
    'contraflow/testing': [resolve('src/testing/index.ts')],
  };
  const tsconfig = {
    extends: resolve('tsconfig.json'),
    compilerOptions: { noEmit: true, paths },
    include: [...sources.map(([name]) => name), resolve('src/**/*.d.ts')],
  };
  const cwd = scratch({ ...Object.fromEntries(sources), 'tsconfig.json': JSON.stringify(tsconfig) });
  symlinkSync(resolve('node_modules'), join(cwd, 'node_modules'));
  const { stdout, status } = spawnSync(resolve('node_modules/.bin/tsc'), { cwd, encoding: 'utf8' });
  expect(stdout).toBe('');
  expect(status).toBe(0);
});

/** A block that shows only a part of a workflow gets a source for each node that it reads and lacks. */
function completed(part): string {
  const inputs = Object.values({ ...part.services, ...part.sinks })
    .flatMap(({ from = [] }) => from)
    .map((input) => (input.node ?? input).split('.')[0]);
  const missing = inputs.filter((name) => !part.services?.[name]);
  const sources = { feed: { type: 'http' } };
  for (const name of missing) sources[name] = { type: 'http' };
  return JSON.stringify({ ...part, sources });
}

const sampleOf = (variable: string) =>
  variable === 'DATABASE_URL' ? 'postgres://fleet:a-long-secret-value@db.example.org/fleet' : 'a-long-secret-value';

it('validates every workflow, and every part of one', () => {
  const keys = ['sources', 'tables', 'services', 'sinks', 'broker', 'storage', 'scheduling', 'cluster'];
  const workflows = blocks('yaml').filter(({ code }) => keys.some((key) => parse(code)?.[key]));
  expect(workflows.length).toBeGreaterThan(10);
  const problems = workflows.flatMap(({ file, line, code }) => {
    const env = Object.fromEntries([...code.matchAll(/\$\{(\w+)\}/g)].map(([, name]) => [name, sampleOf(name)]));
    try {
      parseWorkflow(parse(code).sources ? code : completed(parse(code)), { file: 'fleet.yaml', env });
      return [];
    } catch (error) {
      return [`${file}:${line}: ${error.message}`];
    }
  });
  expect(problems).toEqual([]);
});

it('plans every query', async () => {
  const tables = ['vans', 'depots'];
  const inputOf = (name: string) => (tables.includes(name) ? { kind: 'table' } : { kind: 'source', time: ['time'] });
  const catalogue = { names: [], inputOf, hasFunctions: false, final: false, allowedLatenessMs: 0 };
  const queries = blocks('sql').filter(({ file, code }) => /sql|README/.test(file) && /^SELECT/.test(code));
  expect(queries.length).toBeGreaterThan(5);
  for (const { code } of queries) expect(planQuery(await parseQuery(code), catalogue).inputs, code).not.toEqual([]);
});

it('names only commands and flags that exist', () => {
  const program = createProgram();
  const commands = program
    .createHelp()
    .visibleCommands(program)
    .filter((command) => command.name() !== 'help');
  const texts = [
    ...blocks('sh').map(({ file, code }) => ({ file, code: code.replace(/\\\n| #.*/g, '') })),
    ...files.flatMap((file) => [...proseOf(file).matchAll(/`([^`]+)`/g)].map(([, code]) => ({ file, code }))),
  ];
  const calls = texts.flatMap(({ file, code }) =>
    [
      ...code.matchAll(
        /(?:(?:^|npx |\$\(|=\S+ |\.bin\/)contraflow|dist\/cli\.js|run contraflow --) ([a-z][\w-]*)([^|&\n]*)/gm,
      ),
    ].map(([, name, rest]) => ({ file, name, flags: rest.match(/(?<= )--[\w-]+/g) ?? [] })),
  );
  expect(calls.length).toBeGreaterThan(50);
  const unknown = calls.flatMap(({ file, name, flags }) => {
    const command = commands.find((candidate) => candidate.name() === name);
    if (!command) return [`${file}: ${name}`];
    const known = ['--help', ...command.options.map(({ long }) => long)];
    return flags.filter((flag) => !known.includes(flag)).map((flag) => `${file}: ${name} ${flag}`);
  });
  expect(unknown).toEqual([]);
  expect(
    commands.map((command) => command.name()).filter((name) => !proseOf('docs/cli.md').includes(`[\`${name}`)),
  ).toEqual([]);
});

it('links only to files and headings that exist', () => {
  const links = files.flatMap((file) =>
    [...proseOf(file).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].map(([text, path, anchor]) => ({
      place: `${file}: ${text}`,
      target: path ? join(dirname(file), path) : file,
      anchor,
    })),
  );
  expect(links.length).toBeGreaterThan(100);
  const broken = links.filter(
    ({ target, anchor }) => !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)),
  );
  expect(broken.map(({ place }) => place)).toEqual([]);
});

it('lists every page in the README', () => {
  expect(files.filter((file) => file.startsWith('docs/') && !proseOf('README.md').includes(`](${file})`))).toEqual([]);
});
