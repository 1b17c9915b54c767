/** Compiles one service and prints the result. It is a process because `testService` cannot await, and esbuild's plugins must. */

import { json } from 'node:stream/consumers';
import { ContraflowError } from '../base/errors.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { compileService } from '../runtime/modules/compile.js';
import { planQueries } from '../runtime/modules/queries.js';
import { type CodeOrigin, isQuery, type WorkflowSpec } from '../workflow/spec.js';

export interface CompileRequest {
  origin: CodeOrigin;
  params: Record<string, unknown>;
  tables: string[];
}

const SERVICE = 'service';

/** A query's inputs are taken for services, so that any column may be its time. */
async function compile({ origin, params, tables }: CompileRequest): Promise<Bundle> {
  const bundle = await compileService(origin);
  if (!isQuery(origin)) return bundle;
  const names = bundle.sql ? await namesOf(bundle.sql.text) : [];
  const inputs = names.filter((name) => !tables.includes(name)).map((name) => [name.split('.')[0], { from: [] }]);
  const spec = {
    sources: {},
    tables: Object.fromEntries(tables.map((name) => [name, {}])),
    services: { ...Object.fromEntries(inputs), [SERVICE]: { ...origin, from: [], params } },
    sinks: {},
  } as unknown as WorkflowSpec;
  const planned = await planQueries(spec, new Map([[SERVICE, { sql: bundle.sql, hasFunctions: bundle.code !== '' }]]));
  return { ...bundle, query: planned.get(SERVICE)?.query };
}

/** A fault in the text is reported later, with its place. */
async function namesOf(text: string): Promise<string[]> {
  const { namesIn, parseQuery } = await import('../sql/plan/planner.js');
  return namesIn(await parseQuery(text).catch(() => ({})));
}

void json(process.stdin)
  .then((request) => compile(request as CompileRequest))
  .then(
    (bundle) => ({ bundle }),
    (error) => (error instanceof ContraflowError ? { problems: error.problems } : Promise.reject(error)),
  )
  .then((result) => process.stdout.write(JSON.stringify(result)));
