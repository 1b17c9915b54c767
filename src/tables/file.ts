/** The table that watches a file. */

import { defineTable } from '../connector/define.js';
import { tableKeys } from '../workflow/schema/nodes.js';
import { mapping, text } from '../workflow/schema/values.js';
import { DOCUMENT_DOCS, documentKeys } from './settings.js';

export const fileTable = defineTable({
  description: 'Reads a CSV, JSON or GeoJSON file whenever it has changed.',
  settings: mapping({ ...tableKeys('file', '1s'), path: text('the path of a file'), ...documentKeys }),
  docs: {
    ...DOCUMENT_DOCS,
    path: "The file, from the workflow's folder.",
    every: 'The pause between two looks at it.',
  },
  // Not 'input', since a restart goes on with the stored rows while the file is missing.
  paths: { path: 'any' },
  inspect: async (spec) => (await import('./watched-file.js')).inspectFile(spec),
  open: async (spec, { signal }) => new (await import('./watched-file.js')).WatchedFile(spec, signal),
});
