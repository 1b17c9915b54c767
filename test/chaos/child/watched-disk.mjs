// Wraps node:fs/promises, and writes a trace of what has been synced. support/power-cut.ts undoes all the rest.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

const AREAS = [
  ['history', /\/history\//],
  ['cursor', /cursor\.json/],
  ['journal', /\/journal\//],
  ['outbox', /\/outboxes\//],
  ['plan', /\/plans\/(?!history)/],
  ['bundle', /\/bundles\//],
  ['file sink', /\.ndjson$/],
];
/** A slow sync leaves time for whatever wrongly does not wait for it. */
const SLOWEST_SYNC_MS = { journal: 10, outbox: 40, plan: 60 };

const areaOf = (path) => AREAS.find(([, pattern]) => pattern.test(path))?.[0];

export function watchDisk({ root, reached, isFull }) {
  const shadow = join(root, 'shadow');
  fs.mkdirSync(shadow, { recursive: true });
  const traceFile = fs.openSync(join(shadow, 'trace'), 'a');
  const trace = (event) => fs.writeSync(traceFile, `${JSON.stringify(event)}\n`);
  const isWatched = (path) => typeof path === 'string' && resolve(path).startsWith(root);
  const noSpace = () => Object.assign(new Error('ENOSPC: no space left on device, write'), { code: 'ENOSPC' });

  /** A second name for the file, by which it can be cut short or brought back wherever it has gone. */
  function keep(path) {
    const stats = fs.statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) return undefined;
    const file = join(shadow, String(stats.ino));
    if (fs.existsSync(file)) return file;
    trace({ type: 'synced', file, size: stats.size });
    fs.linkSync(path, file);
    return file;
  }
  const naming = (path) => trace({ type: 'named', path: resolve(path), before: keep(path) });

  function watchFile(handle, path, writesThrough) {
    const file = keep(path);
    const area = areaOf(path);
    for (const name of ['write', 'appendFile', 'writeFile']) {
      const write = handle[name].bind(handle);
      handle[name] = async (bytes, ...rest) => {
        if (isFull()) {
          // The last free block takes the start of it.
          if (name === 'write' && rest[1] > 1) await write(bytes, rest[0], rest[1] >> 1, rest[2]);
          if (name === 'appendFile') await write(bytes.slice(0, Math.min(7, bytes.length - 1)));
          throw noSpace();
        }
        const result = await write(bytes, ...rest);
        reached(`${area} written`);
        if (writesThrough) await handle.datasync();
        return result;
      };
    }
    const truncate = handle.truncate.bind(handle);
    handle.truncate = (size = 0) => {
      trace({ type: 'truncated', file, size });
      return truncate(size);
    };
    handle.sync = handle.datasync = async () => {
      const { size } = fs.fstatSync(handle.fd);
      await sleep(Math.random() * (SLOWEST_SYNC_MS[area] ?? 0));
      trace({ type: 'synced', file, size });
      reached(`${area} synced`);
    };
    reached(`${area} opened`);
  }

  const { open, rename, rm } = fs.promises;
  fs.promises.open = async (path, flags = 'r', mode) => {
    if (!isWatched(path)) return open(path, flags, mode);
    if (flags !== 'r' && !fs.existsSync(path)) naming(path);
    const handle = await open(path, flags === 'rs+' ? 'r+' : flags, mode);
    if (flags !== 'r') watchFile(handle, path, flags === 'rs+');
    else handle.sync = async () => void trace({ type: 'folder synced', path: resolve(path) });
    return handle;
  };
  // These two act at once, so that a sync of the folder cannot come between the trace and the deed.
  fs.promises.rename = async (from, to) => {
    if (!isWatched(to)) return rename(from, to);
    naming(from);
    naming(to);
    fs.renameSync(from, to);
    // The journal trims a segment by moving it to the history.
    reached(from.endsWith('.log') ? `${areaOf(from)} trimmed` : `${areaOf(to)} renamed`);
  };
  fs.promises.rm = async (path, options) => {
    if (!isWatched(path) || !keep(path)) return rm(path, options);
    naming(path);
    fs.rmSync(path, options);
    if (path.endsWith('.log')) reached(`${areaOf(`${dirname(path)}/`)} trimmed`);
  };
  syncBuiltinESMExports();
}
