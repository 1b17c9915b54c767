import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { connectors } from '../../src/app/connectors.js';
import { TableRows } from '../../src/runtime/io/table-rows.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

/** Opens a table as the runtime does. `read` gives its rows by key, or undefined if the reader had no news. */
export async function openTable(settings: object, { folder = scratch(), held = new TableRows() } = {}) {
  const workflow = JSON.stringify({ sources: { in: { type: 'http' } }, tables: { t: settings } });
  const spec = parseWorkflow(workflow, { file: join(folder, 'flow.json'), env: {} }).spec.tables.t;
  const closing = new AbortController();
  const warnings = [];
  const log = { ...silentLogger, warn: (facts) => warnings.push(facts) };
  const reader = await connectors.table(spec, { workflow: 'flow', name: 't', log, signal: closing.signal });
  onTestFinished(async () => {
    closing.abort();
    await reader.close?.();
  });
  return {
    held,
    warnings,
    async read() {
      const content = await reader.read(held);
      if (!content) return undefined;
      const change = await held.changeTo(content, spec.key);
      if (change) await held.apply(change);
      return Object.fromEntries(JSON.parse((await new TableRows().changeTo(content, spec.key)).rows));
    },
  };
}

export const SHOW_ROWS = `export default {
  pipeline: (records$, { tables }) => records$.pipe(map(() => Object.fromEntries(tables.t.rows))),
};
import { map } from 'rxjs';`;

/** A folder whose workflow answers each record with all rows of the table `t`. */
export function showingRows(table: object, more = {}, files = {}) {
  const workflow = {
    sources: { in: { type: 'http' } },
    tables: { t: { every: '20ms', ...table } },
    services: { show: { from: 'in', module: './show.ts', tables: ['t'] } },
    sinks: { out: { from: 'show', type: 'file', path: 'out.ndjson' } },
    ...more,
  };
  return scratch({ 'workflow.yaml': JSON.stringify(workflow), 'show.ts': SHOW_ROWS, ...files });
}

export async function startShowing(folder: string) {
  const run = await start(folder, { workers: 1 });
  const seen = [];
  run.workflow.tap('show', (records) => seen.push(...records));
  return {
    ...run,
    table: () => run.workflow.status().tables[0],
    /** What a service sees now. */
    async rows() {
      seen.length = 0;
      await run.send([{}]);
      return (await until(() => seen[0])).value;
    },
  };
}
