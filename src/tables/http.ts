/** The table that fetches a URL at intervals. */

import { defineTable } from '../connector/define.js';
import { READ_DOCS, readKeys, readRules } from '../http/settings.js';
import { TLS_PATHS } from '../http/tls.js';
import { tableKeys } from '../workflow/schema/nodes.js';
import { mapping } from '../workflow/schema/values.js';
import { DOCUMENT_DOCS, documentKeys } from './settings.js';

export const httpTable = defineTable({
  description: 'Fetches CSV, JSON or GeoJSON from a URL at intervals.',
  settings: mapping({ ...tableKeys('http', '30s'), ...readKeys, ...documentKeys }, readRules),
  docs: { ...READ_DOCS, ...DOCUMENT_DOCS, url: 'What is fetched.' },
  paths: TLS_PATHS,
  open: async (spec, { signal }) => (await import('./http-reader.js')).openHttpReader(spec, signal),
});
