/** The source that takes the messages of a WebSocket server. */

import { defineSource } from '../../connector/define.js';
import { READ_DOCS } from '../../http/settings.js';
import { TLS_PATHS } from '../../http/tls.js';
import { webSocketSettings } from './settings.js';

export const webSocketSource = defineSource({
  description: 'Connects to a WebSocket server, and takes its messages.',
  settings: webSocketSettings,
  docs: {
    ...READ_DOCS,
    url: 'The server.',
    timeout: 'How long connecting may take.',
    subscribe: 'What is sent first on each connection. A map is sent as JSON.',
    protocol: 'The subprotocol to ask for.',
    keepalive: 'How long a ping may go unanswered.',
  },
  paths: TLS_PATHS,
  freeForm: ['subscribe'],
  open: async (spec, context) => (await import('./listener.js')).openListener(spec, context),
});
