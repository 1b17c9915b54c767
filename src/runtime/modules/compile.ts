/** Compiles a user's service, scheduler or connector into a bundle, with esbuild. */
import { realpathSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { BuildFailure, BuildOptions, Loader, Message, OutputFile, Plugin } from 'esbuild';
import { decodeText } from '../../base/encoding.js';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { isSchedulerModule } from '../../workflow/scheduling.js';
import { type CodeOrigin, isQuery, type WorkflowSpec } from '../../workflow/spec.js';
import { didYouMean } from '../../workflow/suggest.js';
import { type Bundle, checkBundleSize, type QueryText } from './bundle.js';
import { builtInFile, unknownBuiltIn, unreadableFile } from './find-file.js';

/** The packages that each kind of bundle takes from the runtime. */
const PROVIDED = {
  service: ['contraflow', 'rxjs', 'rxjs/operators'],
  scheduler: ['contraflow/scheduler'],
  connector: ['contraflow'],
};

type Kind = keyof typeof PROVIDED;

const MAY_AWAIT: Record<Kind, string> = { service: 'mapAsync', scheduler: 'a decision', connector: 'open' };

const NO_CODE = { code: '', map: '{"version":3,"sources":[],"names":[],"mappings":""}', warnings: [] };

/** Bundles a service with all that it imports. Types are stripped, not checked. Throws MODULE_INVALID. */
export async function compileService({ module, use, sql, functions }: CodeOrigin): Promise<Bundle> {
  const unknown = use === undefined ? undefined : unknownBuiltIn(use);
  if (unknown) throw new ContraflowError('MODULE_INVALID', unknown);
  if (!isQuery({ module, use, sql }))
    return compile(use === undefined ? readable(module, 'the module') : builtInFile(use), 'service');
  const text = sql === undefined ? module && (await readQuery(module)) : { text: sql };
  const own = functions === undefined ? undefined : await compile(readable(functions, 'the module'), 'service');
  return {
    ...(own ?? { ...NO_CODE, file: use ? builtInFile(use) : resolve(module ?? 'query.sql') }),
    ...(text && { sql: text }),
  };
}

export async function readQuery(path: string): Promise<QueryText> {
  const file = readable(path, 'the query');
  return { text: decodeText(await readFile(file)), file };
}

function readable(path: string | undefined, what: string): string {
  const file = resolve(String(path));
  const missing = unreadableFile(file, what);
  if (missing) throw new ContraflowError('MODULE_INVALID', { ...missing, place: { file } });
  return file;
}

export async function compileScheduler(path: string): Promise<Bundle> {
  return compile(readable(path, 'the scheduler'), 'scheduler');
}

/** Bundles a connector's own files. The packages that it imports stay outside, since many have native parts. */
export async function compileConnector(file: string): Promise<Bundle> {
  const missing = unreadableFile(file, 'the module');
  if (missing) throw new ContraflowError('MODULE_INVALID', missing);
  return compile(file, 'connector');
}

/** The file that importing a package from this folder would give, if it is installed. */
export async function packageEntry(name: string, folder: string): Promise<string | undefined> {
  let entry: string | undefined;
  const noteEntry: Plugin = {
    name: 'note-entry',
    setup: (build) =>
      build.onLoad({ filter: /./ }, ({ path }) => {
        entry = path;
        return { contents: '' };
      }),
  };
  const stdin = { contents: `import ${JSON.stringify(name)};`, resolveDir: folder };
  const options = { stdin, bundle: true, platform: 'node', logLevel: 'silent', ignoreAnnotations: true } as const;
  await build({ ...options, write: false, plugins: [noteEntry] }).catch(() => {});
  return entry;
}

/** Leaves out what `require` can load from beside the entry. Anything else, such as a path alias, is bundled. */
const installedPackages = (entry: string): Plugin => ({
  name: 'installed-packages',
  setup(build): void {
    const require = createRequire(entry);
    build.onResolve({ filter: /^[@\w]/ }, ({ path, kind }) => {
      try {
        const isLoadable = kind !== 'entry-point' && !/\.[cm]?ts$/.test(require.resolve(path));
        return isLoadable ? { path, external: true } : undefined;
      } catch {
        return undefined;
      }
    });
  },
});

async function compile(file: string, kind: Kind): Promise<Bundle> {
  const entry = realpathSync(file);
  const { outputFiles, warnings } = await build(optionsFor(entry, kind)).catch((cause: Partial<BuildFailure>) => {
    if (!cause.errors?.length) throw cause;
    const problems = cause.errors.map((error) => problemOf(error, entry, kind));
    throw new ContraflowError('MODULE_INVALID', problems, { cause });
  });
  const output = (ending: string): string => outputFiles.find(({ path }) => path.endsWith(ending))?.text ?? '';
  const compiled = { file, code: output('.cjs'), map: withAbsoluteSources(output('.cjs.map'), entry) };
  checkBundleSize(compiled);
  return { ...compiled, warnings: warnings.map((each) => problemOf(each, entry, kind)) };
}

// esbuild's own `external` would also leave out every path below these packages, which the runtime does not provide.
const provided = (kind: Kind): Plugin => ({
  name: 'provided',
  setup(build): void {
    build.onResolve({ filter: /^(contraflow|rxjs)(\/|$)/ }, ({ path }) => {
      if (PROVIDED[kind].includes(path)) return { path, external: true };
      const notes = [{ text: `A ${kind} can import from ${PROVIDED[kind].join(', ')}.` }];
      if (/^rxjs\/(fetch|ajax)$/.test(path)) notes.push({ text: 'Write defer(() => fetch(url)) in its place.' });
      return { errors: [{ text: `"${path}" is not available to a ${kind}`, notes }] };
    });
  },
});

function optionsFor(entry: string, kind: Kind): BuildOptions & { write: false } {
  return {
    entryPoints: [entry],
    absWorkingDir: dirname(entry),
    outfile: join(dirname(entry), 'contraflow-bundle.cjs'),
    write: false,
    bundle: true,
    platform: 'node',
    format: 'cjs',
    target: 'node20',
    // Code from compileFunction has no loader for `import()`.
    supported: { 'dynamic-import': false },
    // Without it, a write to a frozen record would fail silently.
    banner: { js: '"use strict";' },
    sourcemap: 'external',
    sourcesContent: false,
    logLevel: 'silent',
    plugins: [...(kind === 'connector' ? [installedPackages(entry)] : []), provided(kind), ownLocation],
  };
}

let building = 0;

async function build(
  options: BuildOptions & { write: false },
): Promise<{ outputFiles: OutputFile[]; warnings: Message[] }> {
  const esbuild = await import('esbuild');
  building++;
  try {
    return await esbuild.build(options);
  } finally {
    // Its child process would stay resident between deployments; the next build starts a new one.
    if (--building === 0) await esbuild.stop();
  }
}

function withAbsoluteSources(json: string, entry: string): string {
  const map = JSON.parse(json) as { sources: string[] };
  const sources = map.sources.map((source) => {
    const url = new URL(source, pathToFileURL(entry));
    return url.protocol === 'file:' ? fileURLToPath(url) : source;
  });
  return JSON.stringify({ ...map, sources });
}

function problemOf({ text, location, notes }: Message, entry: string, kind: Kind): Problem {
  if (!location) return { message: text, place: { file: entry } };
  const file = resolve(dirname(entry), location.file);
  // esbuild counts columns in bytes, from 0.
  const column = Buffer.from(location.lineText).subarray(0, location.column).toString().length + 1;
  const place = { file, line: location.line, column };
  if (text.startsWith('Top-level await')) {
    const hint = `Read files with readFileSync, or await inside ${MAY_AWAIT[kind]}.`;
    return { place, message: `a ${kind} cannot use await at the top level of a module`, hint };
  }
  const unresolved = /^Could not resolve "(.*)"$/.exec(text)?.[1];
  if (unresolved === undefined) return { place, message: text, hint: notes[0]?.text };
  const hint = unresolved.startsWith('.')
    ? unreadableFile(resolve(dirname(file), unresolved), 'the file')?.hint
    : (didYouMean(unresolved, PROVIDED[kind]) ?? "Install the package in the module's folder, or in one above it.");
  return { place, message: `cannot find "${unresolved}"`, hint };
}

/** A user's scheduler travels inside the plan, compiled. */
export async function withSchedulerBundle(spec: WorkflowSpec): Promise<WorkflowSpec> {
  const { scheduling } = spec;
  if (!scheduling || scheduling.bundle || !isSchedulerModule(scheduling.scheduler)) return spec;
  const { file, code, map } = await compileScheduler(scheduling.scheduler);
  return { ...spec, scheduling: { ...scheduling, bundle: { file, code, map } } };
}

/** In a bundle, each file's `import.meta.url` and `__dirname` still name that file, so it finds the data beside it. */
const ownLocation: Plugin = {
  name: 'own-location',
  setup(build): void {
    build.onLoad({ filter: /\.[cm]?[jt]s$/, namespace: 'file' }, async ({ path }) => {
      const source = await readFile(path, 'utf8');
      if (!/import\.meta|__dirname|__filename/.test(source)) return undefined;
      const [url, filename, folder] = [pathToFileURL(path).href, path, dirname(path)].map((text) =>
        JSON.stringify(text),
      );
      const define = {
        'import.meta': `{"url":${url},"filename":${filename},"dirname":${folder}}`,
        __filename: filename,
        __dirname: folder,
      };
      const loader: Loader = path.endsWith('ts') ? 'ts' : 'js';
      const options = { loader, define, sourcefile: pathToFileURL(path).href, sourcemap: 'inline' as const };
      // A file with faults goes to the build as it is, which reports them at their true lines.
      const result = await build.esbuild.transform(source, options).catch(() => undefined);
      return result && { contents: result.code, loader: 'js' };
    });
  },
};
