/** What other tools call our keys. */
export const SYNONYMS: Record<string, string[]> = {
  from: ['input', 'inputs', 'source', 'sources'],
  url: ['broker', 'server', 'host', 'uri'],
  brokers: ['broker', 'url', 'servers', 'bootstrap.servers', 'bootstrapServers'],
  start: ['offset', 'auto.offset.reset', 'fromBeginning'],
  path: ['file', 'filename'],
  module: ['file', 'path', 'script'],
  username: ['user'],
  params: ['parameters', 'config', 'options'],
  replicas: ['parallelism', 'instances'],
  time: ['timestamp'],
};
