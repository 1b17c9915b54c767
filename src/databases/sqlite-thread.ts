/** The entry point of the thread that holds one connection to an SQLite file. */

import { messageOf } from '../base/errors.js';
import { serveCalls } from '../base/threads.js';
import type { Answer, SqliteCalls } from './sqlite.js';
import { SqliteFile } from './sqlite-file.js';

let file: SqliteFile | undefined;

/** An error that is thrown across threads loses SQLite's code. */
function answer<T>(work: (file: SqliteFile) => T): Answer<T> {
  try {
    file?.checkInPlace();
    return { result: work(file as SqliteFile) };
  } catch (error) {
    return { failure: { message: messageOf(error), code: Object(error).code ?? '' } };
  }
}

serveCalls({
  open: (...settings) =>
    answer(() => {
      file = new SqliteFile(...settings);
    }),
  exec: (sql) => answer((file) => file.exec(sql)),
  runEach: (sql, rows) => answer((file) => file.runEach(sql, rows)),
  select: (query, values) => answer((file) => file.select(query, values)),
  close: () => file?.close(),
} satisfies SqliteCalls);
