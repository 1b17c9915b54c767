/** `sql` on files: the query becomes a workflow, which runs to its end in a data directory that is thrown away. */

import { createReadStream, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import type { SelectStmt } from 'libpg-query';
import { startRuntime } from '../../app/runtime.js';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { HIGHEST_MAX_KEYS } from '../../base/limits.js';
import { printable } from '../../base/redaction.js';
import { placeInQuery } from '../../runtime/modules/queries.js';
import type { WorkflowStatus } from '../../runtime/public/handles.js';
import { QueryError } from '../../sql/expression.js';
import { type Planned, planQuery } from '../../sql/plan/planner.js';
import { type Logger, silentLogger } from '../../telemetry/logger.js';
import { usesArrivalTime } from '../../workflow/feeds.js';
import { isRecord } from '../../workflow/field-reader.js';
import { parseSpec } from '../../workflow/parse.js';
import type { SourceSpec, WorkflowSpec } from '../../workflow/spec.js';
import { usageError } from '../options.js';
import { counted, printLines, printNote, printWarnings } from '../output.js';
import { tuneGarbageCollection } from '../serve.js';
import type { GivenQuery, SqlFlags } from './query.js';
import { RowTable, showsTable } from './rows.js';

/** A table's columns are fitted to so many rows at a time. */
const PAGE_ROWS = 50_000;
/** In place of the names that the user never sees: those of the sources, and the path of their settings. */
const SOURCE_NAME = /\bsources\.file\d+\.?|"file(\d+)"/g;
const SETTING_ADVICE =
  /\b(set|write|give it|check) [`"]?(dateOrder|decimal|header|delimiter|timezone|format|time:|year)/i;

export async function queryFiles(
  query: GivenQuery,
  statement: SelectStmt,
  files: string[],
  flags: SqlFlags,
): Promise<void> {
  const planned = planOnFiles(statement, files, flags);
  const paths = planned.inputs;
  const folder = temporaryFolder();
  const rowsFile = showsTable(flags) ? join(folder, 'rows.ndjson') : undefined;
  printWarnings(
    planned.warnings.map(({ at = 0, ...it }) => query.shown({ ...it, place: placeInQuery(query, 'query', at) })),
  );
  try {
    const sources = sourcesOf(
      paths,
      new Map(Object.entries(planned.timeFields).map(([path, field]) => [path, field.join('.')])),
      flags,
    );
    const workflows = [workflowOf(query, paths, sources, flags, rowsFile)];
    tuneGarbageCollection();
    const runtime = await startRuntime({ workflows, dataDir: join(folder, 'data'), log: fileWarnings });
    // Nothing in it is worth a drain, so it is left to end with the process.
    await runtime.finished;
    if (rowsFile) await printTable(rowsFile);
    report(query, runtime.workflow().status(), paths);
  } catch (error) {
    if (!(error instanceof ContraflowError)) throw error;
    const problems = error.problems.map((problem) => inUsersWords(problem, paths));
    throw new ContraflowError(error.code, problems);
  }
}

/** As services, the files may have their time in any column, so the plan shows which one the query takes for it. */
function planOnFiles(statement: SelectStmt, files: string[], { functions }: SqlFlags): Planned {
  const catalogue = { names: [], hasFunctions: functions !== undefined, final: true, allowedLatenessMs: 0 };
  let other: string | undefined;
  try {
    return planQuery(statement, {
      ...catalogue,
      inputOf(name) {
        other = files.includes(name) ? undefined : name;
        return other === undefined ? { kind: 'service' } : undefined;
      },
    });
  } catch (error) {
    if (other === undefined || !(error instanceof QueryError)) throw error;
    const hint = `Put a file's path in single quotes. A query reads either files or a running workflow.`;
    throw new QueryError(`"${other}" is neither a file nor a name from WITH`, error.at, error.hint ?? hint);
  }
}

/** In --source, the settings under a file's path are that file's alone. */
function sourcesOf(paths: string[], times: Map<string, string>, flags: SqlFlags): Record<string, SourceSpec> {
  const { timezone, profile, source: settings = {} } = flags;
  const shared = Object.fromEntries(
    Object.entries({ timezone, profile, ...settings }).filter(
      ([key, value]) => value !== undefined && !paths.includes(key),
    ),
  );
  const sourceOf = (path: string, at: number): [string, SourceSpec] => {
    const [name, own, time] = [`file${at + 1}`, settings[path], times.get(path)];
    const given = { ...shared, ...(isRecord(own) && own), type: 'file', path: resolve(path) };
    const source = parseSpec({ sources: { [name]: given } }).sources[name];
    // A profile, a format such as GPX, or the user may have named the time already.
    if (time === undefined || source.profile !== undefined || !usesArrivalTime(source)) return [name, source];
    return [name, { ...source, time, ...(/^\d+$/.test(time) && source.format === 'csv' && { header: false }) }];
  };
  const sources = paths.map(sourceOf);
  if (timezone && sources.every(([, source]) => usesArrivalTime(source))) {
    const hint = `To have a column read as a time, name it: --source '{"time": "at"}'.`;
    throw usageError('--timezone has nothing to read, since the query has no window or OVER that names a time', hint);
  }
  return Object.fromEntries(sources);
}

function workflowOf(
  query: GivenQuery,
  paths: string[],
  sources: Record<string, SourceSpec>,
  { functions, params }: SqlFlags,
  rowsFile: string | undefined,
): WorkflowSpec {
  const service = {
    ...(query.file ? { module: query.file } : { sql: query.text }),
    from: Object.keys(sources).map((node, at) => ({ node, as: paths[at] })),
    functions,
    params: { ...params, final: true },
    maxKeys: HIGHEST_MAX_KEYS,
  };
  const sink = { from: 'query', ...(rowsFile ? { type: 'file', path: rowsFile } : { type: 'stdout' }) };
  return parseSpec({ sources, services: { query: service }, sinks: { rows: sink } });
}

function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-sql-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  // An end in the middle must give no row that looks like a result.
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const)
    process.on(signal, () => process.exit(128 + constants.signals[signal]));
  return folder;
}

/** A source's warnings about a file are in no status. The rest of the log is, or concerns no query. */
const fileWarnings: Logger = {
  ...silentLogger,
  warn: (facts, message) => void ('path' in facts && printWarnings([`${facts.path}: ${message}`])),
  child: () => fileWarnings,
};

async function printTable(file: string): Promise<void> {
  const [table, page] = [new RowTable(), [] as unknown[]];
  let rows = 0;
  for await (const line of existsSync(file) ? createInterface({ input: createReadStream(file) }) : []) {
    rows++;
    if (page.push(JSON.parse(line)) === PAGE_ROWS) await printLines(table.linesOf(page.splice(0)));
  }
  await printLines([...table.linesOf(page), `(${counted(rows, 'row')})`]);
}

function inUsersWords(problem: Problem, paths: string[]): Problem {
  const reworded = (text: string): string => text.replace(SOURCE_NAME, (_, at) => (at ? `'${paths[at - 1]}'` : ''));
  const { message, hint } = problem;
  const hints = [...(hint ? [reworded(hint)] : []), ...settingHint([message, hint ?? ''])];
  return { ...problem, message: reworded(message).trimStart(), hint: hints.join('\n  ') || undefined };
}

function settingHint(advice: string[]): string[] {
  const hint = `Give such a setting with --source, as in --source '{"dateOrder": "dmy"}'.`;
  return advice.some((text) => SETTING_ADVICE.test(text)) ? [hint] : [];
}

function report(query: GivenQuery, { sources, services, sinks, verdict }: WorkflowStatus, paths: string[]): void {
  const pathOf = (source: string): string | undefined => paths[sources.findIndex(({ name }) => name === source)];
  const nodes = [...sources, ...services, ...sinks];
  for (const { name, warnings = [], causes = [], deadLetters } of nodes) {
    // Only a query that uses a time needs one.
    const shown = warnings.filter((warning) => !warning.startsWith('The source has no time'));
    printWarnings(shown.map((warning) => printable(pathOf(name) ? `${pathOf(name)}: ${warning}` : warning)));
    printWarnings(causes.map((cause) => query.causeText(cause)));
    const rest = sum(Object.values(deadLetters)) - sum(causes.map(({ count }) => count));
    if (rest > 0) printWarnings([`${counted(rest, 'record')} failed for other causes`]);
  }
  for (const hint of settingHint(nodes.flatMap(({ causes = [] }) => causes.map(({ error }) => error))))
    printNote(`  ${hint}`);
  for (const { node, why } of verdict?.barren ?? []) {
    const what = {
      failed: pathOf(node) ? `no record of ${pathOf(node)} could be read` : 'the query failed on every record',
      skipped: `all that ${pathOf(node)} holds was skipped; check --profile`,
      empty: `${pathOf(node)} holds no record`,
    };
    printNote(`${verdict?.failed ? 'error' : 'warning'}: ${what[why]}`);
  }
  // The dead letters are not kept, so a script must learn from the code that the rows leave records out.
  if (verdict?.failed) process.exitCode = 1;
  else if (nodes.some(({ deadLetters }) => sum(Object.values(deadLetters)) > 0)) process.exitCode = 2;
}

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0);
