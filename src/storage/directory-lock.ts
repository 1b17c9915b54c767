/**
 * The holder of a data directory listens on a socket inside it. The kernel ends that with the process, so no pid is
 * trusted, and it works between containers that share a volume. Each contender listens first and looks for others
 * second, so two can never both win.
 */
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdir, realpath, rm, symlink } from 'node:fs/promises';
import { connect, createServer, type Server } from 'node:net';
import { join, resolve } from 'node:path';
import { ContraflowError } from '../base/errors.js';

const SOCKET_NAME = /^lock-(\d+)-[0-9a-f]+\.sock$/;
/** A socket's path is silently cut at about 104 bytes, and its name takes up to 26. */
const LONGEST_FOLDER = 72;

export type Unlock = () => Promise<void>;

function inUse(folder: string, holder: string): ContraflowError {
  return new ContraflowError('DATA_DIR_IN_USE', {
    place: { file: folder },
    message: `is in use by ${holder}`,
    hint: 'Stop that process, or choose another --data-dir.',
  });
}

async function listen(address: string): Promise<Server> {
  const server = createServer((socket) => socket.destroy()).unref();
  await once(server.listen(address), 'listening');
  return server;
}

function stop(server: Server): Promise<void> {
  return new Promise((done) => server.close(() => done()));
}

async function isHeld(address: string): Promise<boolean> {
  const socket = connect(address);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    return code !== 'ECONNREFUSED' && code !== 'ENOENT' && code !== 'ENOTSOCK';
  } finally {
    socket.destroy();
  }
}

/** `shortPath` leads to the same folder. */
async function lockWithSocket(folder: string, shortPath: string): Promise<Unlock> {
  const own = `lock-${process.pid}-${randomBytes(4).toString('hex')}.sock`;
  const server = await listen(join(shortPath, own));
  const unlock = async (): Promise<void> => {
    await stop(server);
    await rm(join(folder, own), { force: true });
  };
  try {
    for (const name of await readdir(folder)) {
      const pid = SOCKET_NAME.exec(name)?.[1];
      if (pid === undefined || name === own) continue;
      if (await isHeld(join(shortPath, name))) throw inUse(folder, `process ${pid}`);
      await rm(join(folder, name), { force: true });
    }
  } catch (error) {
    await unlock();
    throw error;
  }
  return unlock;
}

async function pipeOf(folder: string): Promise<string> {
  const digest = createHash('sha256').update(await realpath(folder));
  return `\\\\.\\pipe\\contraflow-${digest.digest('hex')}`;
}

async function lockWithPipe(folder: string): Promise<Unlock> {
  const server = await listen(await pipeOf(folder)).catch((error) => {
    throw error.code === 'EADDRINUSE' ? inUse(folder, 'another process') : error;
  });
  return () => stop(server);
}

async function byShortPath<T>(folder: string, use: (shortPath: string) => Promise<T>): Promise<T> {
  if (Buffer.byteLength(folder) <= LONGEST_FOLDER) return use(folder);
  // Not tmpdir(), which can itself be too long.
  const link = `/tmp/contraflow-${randomBytes(8).toString('hex')}`;
  await symlink(folder, link);
  return use(link).finally(() => rm(link, { force: true }));
}

export function lockDirectory(folder: string): Promise<Unlock> {
  if (process.platform === 'win32') return lockWithPipe(folder);
  return byShortPath(folder, (shortPath) => lockWithSocket(folder, shortPath));
}

/** Whether a process holds it now. It writes nothing there. */
export async function isLocked(folder: string): Promise<boolean> {
  if (process.platform === 'win32') return isHeld(await pipeOf(folder));
  const sockets = (await readdir(folder)).filter((name) => SOCKET_NAME.test(name));
  return byShortPath(resolve(folder), async (shortPath) =>
    (await Promise.all(sockets.map((name) => isHeld(join(shortPath, name))))).includes(true),
  );
}
