/** The command `sql`, which queries files, or the live records of a running workflow. */

import { type Command, InvalidArgumentError } from 'commander';
import { isTimeZone } from '../../base/wall-clock.js';
import { withClientOptions } from '../client.js';
import { moment, withOutsideOption } from '../history.js';
import { addCommand, jsonObject } from '../options.js';
import type { SqlFlags } from '../sql/query.js';

export function addSqlCommand(program: Command): void {
  const command = addCommand(program, 'sql', 'query files, or the live records or history of a running workflow', [
    `sql "SELECT route, avg(speed) AS speed FROM 'buses.csv' GROUP BY route ORDER BY speed DESC LIMIT 10"`,
    `sql "SELECT vehicle, speed FROM fixes WHERE speed > 30"`,
    `sql "SELECT vehicle, max(speed) AS top FROM fixes GROUP BY vehicle" --since 6h`,
    'sql ./busy.sql --timezone Europe/Helsinki',
  ])
    .argument('<query>', 'a SELECT, or a .sql file; in FROM, a path in single quotes is a file')
    .option('--functions <file>', 'a module whose exported functions the query can call')
    .option('--params <json>', `the query's params, such as '{"allowedLateness": "5m"}'`, jsonObject)
    .option('--since <when>', 'query history in place of live records: a duration such as 6h, or a time', moment)
    .option('--until <when>', 'where in history to end (default: now)', moment)
    .option('--timezone <zone>', 'for files: the zone of times that name none (default: UTC)', timeZone)
    .option('--profile <name>', 'for files: the feed that they hold, such as hfp')
    .option(
      '--source <json>',
      `for files: other settings of a file source, such as '{"dateOrder": "dmy"}'`,
      jsonObject,
    );
  withClientOptions(withOutsideOption(command)).action(async (query: string, flags: SqlFlags) => {
    const { runSql } = await import('../sql/run.js');
    await runSql(query, flags);
  });
}

function timeZone(text: string): string {
  if (isTimeZone(text)) return text;
  throw new InvalidArgumentError('Give a time zone such as Europe/Helsinki or UTC.');
}
