/** Makes the fixtures of a data directory and of a backup. See ../README.md. */
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fixes, PARTS } from '../feed.mjs';
import { startReceiver } from '../receiver.mjs';
import { beginWork, FAULTS, failingReceiver, launch, save, until } from './release.mjs';

const project = readdirSync(new URL('../project', import.meta.url));
const failing = await failingReceiver();
const start = (env) => launch(['run', 'workflow.yaml'], env);

const first = await start({ ...failing.env, ...FAULTS });
await beginWork(first);
await first.stop('SIGINT');

const second = await start({ ...failing.env, ...FAULTS });
await second.send(PARTS.processed, PARTS.backlog);
await second.processed(PARTS.backlog);
await second.send(PARTS.backlog, PARTS.unsent);
await second.cli('backup', 'fleet.backup');
await second.stop('SIGKILL');
failing.close();
save('data-directory', [...project, 'counts.ndjson', '.contraflow']);
save('backup', [...project, 'counts.ndjson', 'fleet.backup']);

// The release goes on by itself, to show which ids it gives to the undelivered output and to the backlog's.
const receiver = await startReceiver();
const third = await start(receiver.env);
const counts = () => receiver.events.filter(({ record }) => record.type === 'count');
await until(() => counts().length === fixes(0, PARTS.unsent).length);
await third.stop('SIGINT');
receiver.close();
writeFileSync(
  join(process.argv[3], 'count-ids.txt'),
  counts()
    .map(({ id }) => `${id}\n`)
    .join(''),
);
