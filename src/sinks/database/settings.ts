/** The settings that both database sinks have. */

import { databaseTimeout } from '../../databases/settings.js';
import { list, text } from '../../workflow/schema/values.js';
import { POSITIONS } from './positions.js';

export interface TableSettings {
  table: string;
  key?: string[];
  timeout: number;
}

export const tableKeys = {
  key: list(text('the name of a field')).optional(),
  timeout: databaseTimeout,
};

export const tableDocs = {
  table: 'The table that takes the rows. It is made if it is missing.',
  key: 'The fields that identify a row. A record with a known key updates that row.',
  timeout: 'How long a statement may wait before the sink connects again.',
};

export function tableNameProblem(name: string): string | undefined {
  if (/\p{Cc}/u.test(name)) return 'it holds a control character';
  return name.toLowerCase() === POSITIONS ? 'the sink keeps its own position in that table' : undefined;
}
