/** Runs the command `sql`. What the query's FROM names decides whether it reads files or a running workflow. */

import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { ContraflowError } from '../../base/errors.js';
import { readQuery } from '../../runtime/modules/compile.js';
import { placeInQuery } from '../../runtime/modules/queries.js';
import { QueryError } from '../../sql/expression.js';
import { namesIn, parseQuery } from '../../sql/plan/planner.js';
import { isSqlFile } from '../../workflow/spec.js';
import { refuseWithoutSince } from '../history.js';
import { usageError } from '../options.js';
import { GivenQuery, type SqlFlags } from './query.js';

const FOR_FILES = ['timezone', 'profile', 'source'] as const;
const FOR_WORKFLOW = ['url', 'token', 'ca', 'dataDir', 'workflow', 'since'] as const;

export async function runSql(argument: string, flags: SqlFlags): Promise<void> {
  const isPath = isSqlFile(argument) && (existsSync(argument) || !/\bselect\s/i.test(argument));
  const { text, file } = isPath ? await readQuery(argument) : { text: argument, file: undefined };
  const query = new GivenQuery(text, file);
  try {
    // A reader that has gone, as after `| head`, ends it quietly.
    await Promise.race([run(query, flags), once(process.stdout, 'error')]);
  } catch (error) {
    if (!(error instanceof QueryError)) throw query.shownError(error);
    const { message, hint, at = 0 } = error;
    const place = placeInQuery(query, 'query', at);
    throw new ContraflowError('MODULE_INVALID', query.shown({ message, hint, place }));
  }
}

async function run(query: GivenQuery, flags: SqlFlags): Promise<void> {
  refuseWithoutSince(flags);
  const statement = await parseQuery(query.text);
  const files = namesIn(statement).filter((name) => isFile(name, query));
  const misplaced = (files.length > 0 ? FOR_WORKFLOW : FOR_FILES).find((flag) => flags[flag] !== undefined);
  if (misplaced) {
    const why =
      files.length > 0
        ? `a running workflow, but the query reads the file ${files[0]}`
        : 'files, but the query names none';
    const hint = "In FROM, a path in single quotes is a file, as in 'buses.csv'. Any other name is a workflow's.";
    throw usageError(`--${misplaced.replace('dataDir', 'data-dir')} is for ${why}`, hint);
  }
  if (files.length > 0) return (await import('./files.js')).queryFiles(query, statement, files, flags);
  const { followWorkflow, queryHistory } = await import('./live.js');
  return (flags.since === undefined ? followWorkflow : queryHistory)(query, flags);
}

/** Quotes alone do not tell, since a window's input may be in them, and `speeds.late` looks like a path. Any two signs do. */
function isFile(name: string, { text }: GivenQuery): boolean {
  const signs = [text.includes(`'${name.replaceAll("'", "''")}'`), /[./\\*?]/.test(name), existsSync(name)];
  return signs.filter(Boolean).length >= 2;
}
