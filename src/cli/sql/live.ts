/** `sql` against a running workflow: it prints the rows that the runtime streams, for history or until Ctrl-C. */

import type { ReplayLine, SqlLine } from '../../api/routes/replay.js';
import { ContraflowError } from '../../base/errors.js';
import type { Bundle } from '../../runtime/modules/bundle.js';
import { compileService } from '../../runtime/modules/compile.js';
import type { QueryFindings } from '../../runtime/public/handles.js';
import { Client } from '../client.js';
import { printFindings, printReplay, spanText } from '../history.js';
import { counted, printLines, printNote, printWarnings } from '../output.js';
import { stopSignal, whenAborted } from '../signals.js';
import type { GivenQuery, SqlFlags } from './query.js';
import { RowTable, showsTable } from './rows.js';

/** A count that keeps rising is told again so often, and at the end. */
const TELL_EVERY_MS = 10_000;

export async function queryHistory(query: GivenQuery, flags: SqlFlags): Promise<void> {
  const { params, since, until, allowOutside } = flags;
  const body = { bundle: await bundleOf(query, flags), params, since, until, allowOutside };
  const table = showsTable(flags) ? new RowTable() : undefined;
  const summary = await printReplay(await clientOf(flags).stream<ReplayLine>(['sql'], {}, body), {
    print: (records) =>
      printRows(
        records.map(({ value }) => value),
        table,
      ),
    shown: (warning) => query.shown(warning),
  });
  if (!summary) return;
  printFindings(summary, (cause) => query.causeText(cause));
  printNote(`Queried ${spanText(summary)}: ${counted(summary.outputs, 'row')}.`);
  // As on a file, a script must learn from the code that the rows leave records out.
  if (summary.deadLetters > 0) process.exitCode = 2;
}

export async function followWorkflow(query: GivenQuery, flags: SqlFlags): Promise<void> {
  const teller = new Teller(query);
  const timer = setInterval(() => teller.tellCounts(), TELL_EVERY_MS);
  try {
    await Promise.race([whenAborted(stopSignal('Stopped.')), follow(query, flags, teller)]);
  } finally {
    clearInterval(timer);
    teller.tellCounts();
  }
}

async function follow(query: GivenQuery, flags: SqlFlags, teller: Teller): Promise<void> {
  const body = { bundle: await bundleOf(query, flags), params: flags.params };
  const lines = await clientOf(flags).stream<SqlLine>(['sql'], {}, body);
  printNote('Following live records from now on; Ctrl-C ends it.');
  const table = showsTable(flags) ? new RowTable() : undefined;
  // Rows that come together are printed together, so that a table's columns fit them all.
  const rows: unknown[] = [];
  const flush = (): Promise<void> => printRows(rows.splice(0), table).catch(() => {});
  let flushed = Promise.resolve();
  try {
    for await (const line of lines) {
      if ('error' in line) throw new ContraflowError(line.error.code, line.error.problems);
      if ('warnings' in line) printWarnings(line.warnings.map((warning) => query.shown(warning)));
      else if ('findings' in line) teller.hear(line.findings);
      else if (rows.push(line.value ?? null) === 1) flushed = new Promise(setImmediate).then(flush);
      if (process.stdout.writableNeedDrain) await flushed.then(flush);
    }
  } finally {
    await flushed;
  }
  printNote('The runtime has stopped.');
}

function bundleOf({ file, text }: GivenQuery, { functions }: SqlFlags): Promise<Bundle> {
  return compileService({ functions, ...(file ? { module: file } : { sql: text }) });
}

function printRows(values: unknown[], table: RowTable | undefined): Promise<void> {
  return printLines(table?.linesOf(values) ?? values.map((value) => JSON.stringify(value)));
}

function clientOf(flags: SqlFlags): Client {
  try {
    return new Client(flags);
  } catch (error) {
    if (!(error instanceof ContraflowError) || error.code !== 'UNREACHABLE') throw error;
    const hint = "To query a file, put its path in single quotes, as in FROM 'buses.csv'.";
    throw new ContraflowError(error.code, { ...error.problems[0], hint: `${error.problems[0].hint}\n  ${hint}` });
  }
}

/** Tells each warning, cause and kind of loss as it first comes. */
class Teller {
  private readonly told = new Set<string>();
  private counts: string[] = [];
  private kinds = 0;

  constructor(private readonly query: GivenQuery) {}

  hear({ warnings, causes, unread, missed, deadLetters }: QueryFindings): void {
    printWarnings(warnings.filter((warning) => this.isNew(warning)));
    printWarnings(causes.filter(({ error }) => this.isNew(error)).map((cause) => this.query.causeText(cause)));
    const failed = Object.values(deadLetters).reduce((sum, count) => sum + count, 0);
    const losses = [
      ...(unread > 0 ? [`the results leave out ${counted(unread, 'record')} that came too fast`] : []),
      ...(missed > 0 ? [`${counted(missed, 'row')} left out, since the output was not read in time`] : []),
    ];
    const isUntold = failed > 0 && (failed > 1 || causes.length === 0);
    this.counts = [...losses, ...(isUntold ? [`${counted(failed, 'record')} failed or came late`] : [])];
    if (losses.length > this.kinds) this.tellCounts();
    this.kinds = losses.length;
  }

  tellCounts(): void {
    printWarnings(this.counts.filter((text) => this.isNew(text)).map((text) => `so far, ${text}`));
  }

  private isNew(text: string): boolean {
    return this.told.size < this.told.add(text).size;
  }
}
