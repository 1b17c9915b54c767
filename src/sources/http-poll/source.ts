/** The source that fetches a URL at intervals. */

import { defineSource } from '../../connector/define.js';
import { READ_DOCS } from '../../http/settings.js';
import { TLS_PATHS } from '../../http/tls.js';
import { httpPollSettings } from './settings.js';

export const httpPollSource = defineSource({
  description: 'Fetches a URL at intervals.',
  settings: httpPollSettings,
  docs: {
    ...READ_DOCS,
    url: 'What is fetched.',
    every: 'The pause between two requests.',
    records: 'Where a JSON answer holds its list of records; "." takes it whole. Left out: detected.',
  },
  paths: TLS_PATHS,
  ownPosition: true,
  open: async (spec, { signal }) => (await import('./poller.js')).openPoller(spec, signal),
});
