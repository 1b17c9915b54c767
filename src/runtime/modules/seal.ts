/**
 * Seals a module: what it asks of the outside world is reported, and not done. It may import what it likes, as many
 * packages import more than they use. This guards against accidents, not against code that is out to escape.
 */

import { constants } from 'node:fs';
import { createRequire, isBuiltin } from 'node:module';
import { BroadcastChannel, getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import type { Place } from '../../base/errors.js';
import type { Bundle } from './bundle.js';
import { locateError, SCRIPT_PREFIX, scriptName } from './locate.js';

/** Ends a loop that waits for a stand-in to give something else. */
const MAX_USES = 100_000;
/** Enough to get from deep inside a package to the line that called it. */
const FRAMES = 50;
const SCRIPT = new RegExp(`${SCRIPT_PREFIX}\\w+`);

export const OPT_IN_HINT = 'If such calls may be made more than once, set `trial: true` in its definition.';

/** An attempt to reach the outside world. */
export interface Reach {
  /** Such as "calls fetch". */
  what: string;
  place?: Place;
}

type Members = Record<string, unknown>;

/** By script name. Two copies of a bundle share one, since they may share objects through a global. */
const seals = new Map<string, Seal>();

export function sealOf(bundle: Bundle): Seal {
  if (seals.size === 0) sealGlobals();
  const seal = seals.get(scriptName(bundle)) ?? new Seal(bundle);
  seals.set(scriptName(bundle), seal);
  return seal;
}

export class Seal {
  private listener: ((reach: Reach) => void) | undefined;
  private uses = 0;
  private readonly modules = new Map<string, unknown>();

  constructor(private readonly bundle: Bundle) {}

  /** It replaces any other listener, and hears of one attempt. */
  onNextReach(listener: (reach: Reach) => void): void {
    this.listener = listener;
    this.uses = 0;
  }

  /** One of Node's own modules, with its ways out closed. */
  readonly builtIn = (id: string): unknown => {
    const name = id.replace(/^node:/, '');
    const real = createRequire(this.bundle.file)(id);
    if (HARMLESS_MODULES.has(name)) return real;
    if (!this.modules.has(name)) this.modules.set(name, this.closedModule(name, real));
    return this.modules.get(name);
  };

  /** Data stays as it is. */
  closed(value: unknown, name: string): unknown {
    if (typeof value === 'function') return this.closedFunction(name, value);
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
    if (![null, Object.prototype].includes(Object.getPrototypeOf(value))) return this.standIn(`uses ${name}`);
    return lazyCopy(value as Members, (member, key) => this.closed(member, `${name}.${key}`));
  }

  private closedModule(name: string, real: Members): unknown {
    const copy = lazyCopy(real, (value, member) => {
      if (isHarmless(name, member)) return value;
      if (name === 'fs' && member === 'promises') return this.builtIn('fs/promises');
      if (name === 'module' && member === 'createRequire') return (from: string | URL) => this.requireFrom(from);
      if (name === 'module' && member === 'Module') return copy;
      return this.closed(value, `${name}.${member}`);
    });
    return copy;
  }

  private closedFunction(name: string, real: object): unknown {
    const refuse = (): unknown => this.use(`calls ${name}`);
    // Not an arrow, so that it can stand for a class.
    function closed(...args: unknown[]): unknown {
      return isHarmlessCall(name, args) ? (real as (...args: unknown[]) => unknown)(...args) : refuse();
    }
    return closed;
  }

  /** What a package does cannot be seen unless it is bundled, and a native one never is. */
  private requireFrom(from: string | URL): unknown {
    const real = createRequire(from);
    const require = (id: string): unknown => {
      if (isBuiltin(id)) return this.builtIn(id);
      return id.endsWith('.json') ? real(id) : this.use(`loads the unbundled module "${id}"`);
    };
    return Object.assign(require, { resolve: real.resolve });
  }

  private use(what: string): unknown {
    const { listener } = this;
    this.listener = undefined;
    listener?.({ what, place: locateError({ stack: stackHere() }, this.bundle) });
    if (++this.uses > MAX_USES) throw new Error(`it ${what} again and again`);
    return this.standIn(what);
  }

  /** Takes any use, so that a module's top level gets to its export. It never calls back, so an `await` stops there. */
  private standIn(what: string): unknown {
    const use = (): object => this.use(what) as object;
    return new Proxy(class {}, {
      apply: use,
      construct: use,
      set: () => true,
      get(target, key) {
        const next = use();
        if (key === 'prototype') return target.prototype;
        if (key === Symbol.toPrimitive) return () => '';
        return key === Symbol.iterator ? () => [].values() : next;
      },
    });
  }
}

/** Lazy, since some of Node's members warn or load more when they are read. Packages may patch the copy. */
function lazyCopy(real: Members, convert: (value: unknown, key: string) => unknown): Members {
  const copy: Members = {};
  for (const key of Object.keys(real)) {
    const set = (value: unknown): unknown => {
      Object.defineProperty(copy, key, { value, writable: true });
      return value;
    };
    const get = (): unknown => set(convert(real[key], key));
    Object.defineProperty(copy, key, { enumerable: true, configurable: true, get, set });
  }
  return copy;
}

/** Globals belong to the thread, so each goes by the module that reads it. */
function sealGlobals(): void {
  const caller = (): Seal | undefined => seals.get(SCRIPT.exec(stackHere())?.[0] ?? '');
  const guard = (owner: object, key: string, closed: (seal: Seal, real: unknown) => unknown): void => {
    if (!(key in owner)) return;
    let real = (owner as Members)[key];
    Object.defineProperty(owner, key, {
      configurable: true,
      get() {
        const seal = caller();
        return seal ? closed(seal, real) : real;
      },
      set(value) {
        if (!caller()) real = value;
      },
    });
  };
  for (const key of WAYS_OUT.globalThis) guard(globalThis, key, (seal, real) => seal.closed(real, key));
  for (const key of WAYS_OUT.process) guard(process, key, (seal, real) => seal.closed(real, `process.${key}`));
  guard(process, 'getBuiltinModule', (seal) => (id: string) => (isBuiltin(id) ? seal.builtIn(id) : undefined));
}

function stackHere(): string {
  const { stackTraceLimit, prepareStackTrace } = Error;
  // Packages change both.
  Object.assign(Error, { stackTraceLimit: FRAMES, prepareStackTrace: undefined });
  const { stack = '' } = new Error();
  Object.assign(Error, { stackTraceLimit, prepareStackTrace });
  return stack;
}

/** What a sealed module may use of Node. All that is not named here counts as a way to the outside world. */
const HARMLESS_MODULES = new Set(
  `assert assert/strict async_hooks buffer console constants crypto diagnostics_channel events path path/posix
  path/win32 perf_hooks process punycode querystring readline readline/promises stream stream/consumers
  stream/promises stream/web string_decoder timers timers/promises url util util/types zlib`.split(/\s+/),
);

// Reading changes nothing, and is how a service loads a large table.
const READS = 'access close createReadStream exists fstat lstat opendir read readdir readFile readlink realpath stat';
const reads = READS.split(' ');

const HARMLESS_MEMBERS: Record<string, string[]> = {
  fs: [...reads, ...reads.map((name) => `${name}Sync`), 'Dirent', 'Stats'],
  'fs/promises': reads,
  module: ['isBuiltin'],
  net: ['BlockList', 'isIP', 'isIPv4', 'isIPv6', 'SocketAddress'],
  os: `arch availableParallelism cpus endianness freemem homedir hostname loadavg machine networkInterfaces platform
    release tmpdir totalmem type uptime userInfo version`.split(/\s+/),
  tty: ['isatty'],
  v8: ['deserialize', 'getHeapStatistics', 'serialize'],
  worker_threads: ['MessageChannel', 'MessagePort', 'receiveMessageOnPort'],
};

/** Globals, and members of `process`, that lead outside with no import. */
const WAYS_OUT = {
  globalThis: ['fetch', 'WebSocket', 'EventSource', 'BroadcastChannel'],
  process: ['kill', 'dlopen', 'binding', '_linkedBinding', 'execve', 'mainModule', 'report'],
};

function isHarmless(module: string, member: string): boolean {
  return HARMLESS_MEMBERS[module]?.includes(member) === true;
}

/** Whether these arguments make a call harmless. `name` is such as "fs.open". */
function isHarmlessCall(name: string, [first, second]: unknown[]): boolean {
  // Lodash and others ask for these as they load.
  if (name === 'process.binding') return ['buffer', 'constants', 'natives', 'util'].includes(first as string);
  if (!['fs.open', 'fs.openSync', 'fs/promises.open'].includes(name)) return false;
  return second === undefined || second === 'r' || second === constants.O_RDONLY || typeof second === 'function';
}

const CONFINED = 'contraflow-confined';

/** Makes every service of this process run sealed, and tells of their attempts. Call it before any worker starts. */
export function confineServices(reached: (reach: Reach) => void): void {
  setEnvironmentData(CONFINED, true);
  const channel = new BroadcastChannel(CONFINED);
  channel.onmessage = (event) => reached((event as { data: Reach }).data);
  channel.unref();
}

/** Many packages look around as they load, so only what the module does afterwards is reported. */
export function loadConfined<Module>(bundle: Bundle, load: (seal?: Seal) => Module): Module {
  if (!getEnvironmentData(CONFINED)) return load();
  const seal = sealOf(bundle);
  const module = load(seal);
  seal.onNextReach(({ what, place = { file: bundle.file } }) => {
    const channel = new BroadcastChannel(CONFINED);
    channel.postMessage({ what, place } satisfies Reach);
    channel.close();
  });
  return module;
}
