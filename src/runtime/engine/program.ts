import { messageOf, type Place } from '../../base/errors.js';
import { inDigits, MAX_KEY_LENGTH } from '../../base/limits.js';
import { toMilliseconds } from '../../base/quantities.js';
import type { Broadcast, Migration, Params, ServiceDefinition } from '../../operators/service.js';
import type { Query } from '../../sql/query.js';
import type { CodeHints } from '../subscription/nature.js';
import type { Cell } from './cells.js';
import { STAGED_INPUT, type StagedRecord } from './decode.js';
import { CELL_ROW } from './keyed-state.js';
import { Patience } from './patience.js';
import { copyOf } from './plain-data.js';
import { ServiceTables } from './tables.js';

/** A service's definition, and the way from an error in it to a line of its source. */
export interface LoadedModule {
  definition: ServiceDefinition;
  /** Left out: its callbacks may wait. */
  hints?: CodeHints;
  locate(error: unknown, service: string): Place | undefined;
  /** What it was made from, if it is a query. */
  query?: Query;
}

export interface LoadedMigration {
  fromVersion: string;
  /** It undoes the step before it. */
  back?: boolean;
  /** The states for which it does so by going back to the value that was kept. */
  restores?: string[];
  /** Loads its module only if a value needs it. */
  migrationFor(state: string): Migration | undefined;
}

/** The key of every record in a service that remembers and has no `key`. */
export const SOLE_KEY = '';

/** Inside a callback, a state's name is the last part of its cell's. */
function isAmong(states: string[] | undefined, { name }: Cell): boolean {
  return states !== undefined && (states.includes(name) || states.includes(stateInCallback(name)));
}

const stateInCallback = (name: string): string => name.replace(/^.*\/\d+\//s, '');

export class MigrationError extends Error {}

export class MaxKeysError extends Error {
  constructor(maxKeys: number) {
    super(
      `the key is new, and its share of the service's maxKeys (${inDigits(maxKeys)}) is used up; raise maxKeys, or let state expire with a ttl`,
    );
  }
}

/** One version of a service with its params: everything about it but its state and its subscriptions. */
export class Program {
  readonly definition: ServiceDefinition;
  readonly version: string;
  readonly params: Params;
  readonly broadcasts: [string, Broadcast][];
  readonly patience: Patience;
  /** The states whose values from before its migration are kept. The list empties while it runs. */
  keeps: string[] = [];
  /** From the places of operators that have moved to the names under which their state is kept. */
  renames: Record<string, string> | undefined;
  /** Set it before a pipeline is built. */
  tables = new ServiceTables();
  readonly hints: CodeHints;
  readonly ttl: number;
  /** It has state. With no `key`, that is known once its pipeline has been built, and all records then share one key. */
  keyed: boolean;
  /** Whether each value that it writes must be shown to be plain data. */
  checksState = true;

  constructor(
    readonly name: string,
    private readonly module: LoadedModule,
    params: Params,
    private readonly migrations: LoadedMigration[] = [],
    readonly maxKeys = Infinity,
  ) {
    this.definition = module.definition;
    this.patience = new Patience(name);
    this.version = String(this.definition.version ?? 1);
    this.params = this.definition.params?.(params) ?? params;
    this.broadcasts = Object.entries(this.definition.broadcast ?? {});
    this.hints = module.hints ?? { waits: true, awaits: false };
    this.ttl = this.definition.ttl === undefined ? Infinity : toMilliseconds(this.definition.ttl);
    this.keyed = this.definition.key !== undefined;
    if (this.broadcasts.length > 0 && !this.keyed) throw new Error('a service with `broadcast` needs a `key`');
    if (this.ttl < Infinity && !this.keyed) throw new Error('a service with a `ttl` needs a `key`');
  }

  get query(): Query | undefined {
    return this.module.query;
  }

  get stamp(): number {
    return this.migrations.length;
  }

  keyOf(record: unknown, input: string): string {
    if (input === STAGED_INPUT) return (record as StagedRecord).key;
    if (!this.definition.key) return SOLE_KEY;
    const key: unknown = this.definition.key(record, { params: this.params, input });
    if (typeof key === 'number' && !Number.isNaN(key)) return String(key);
    if (typeof key !== 'string') throw new TypeError(`key() gave ${messageOf(key)}; it must give a string or a number`);
    if (key.length > MAX_KEY_LENGTH)
      throw new RangeError(`key() gave more than the limit of ${inDigits(MAX_KEY_LENGTH)} characters`);
    if (key.startsWith(CELL_ROW))
      throw new RangeError('key() gave text that begins with U+FFFF U+0000, which is reserved');
    // Half a surrogate pair would not survive storage as UTF-8.
    return key.toWellFormed();
  }

  /** The broadcast state that the record feeds, if any. */
  broadcastOf(record: unknown, input: string): [string, Broadcast] | undefined {
    if (input === STAGED_INPUT) return undefined;
    for (const entry of this.broadcasts) {
      const [name, broadcast] = entry;
      if (broadcast.when ? broadcast.when(record, { params: this.params, input }) : input === name) return entry;
    }
    return undefined;
  }

  /** Takes a cell through every migration since it was written. */
  migrate(cell: Cell): Cell {
    const { name, timers, expires, order } = cell;
    return { name, stamp: this.stamp, value: this.convert(cell, this.stamp), timers, expires, order };
  }

  /** What to keep for a rollback when this version writes over the cell. */
  keptOf(cell: Cell | undefined): unknown {
    if (this.keeps.length === 0 || !cell || !isAmong(this.keeps, cell)) return undefined;
    return cell.stamp === this.stamp ? cell.kept : this.convert(cell, this.stamp - 1);
  }

  /** A version that was rolled back made it from nothing, so there is no value to go back to. It counts as absent. */
  isWithdrawn(cell: Cell): boolean {
    return cell.stamp < this.stamp && cell.kept === undefined && isAmong(this.migrations[cell.stamp].restores, cell);
  }

  /** Each migration gets a copy that it may alter: an undone turn puts the old cell back, and its value may have been emitted. */
  private convert(cell: Cell, stamp: number): unknown {
    let { value } = cell;
    const steps = this.migrations.slice(cell.stamp, stamp);
    for (const [index, { fromVersion, back, restores, migrationFor }] of steps.entries()) {
      // A value that the withdrawn version never touched is already in the right shape.
      if (steps[index + 1]?.back || (back && index > 0)) continue;
      if (isAmong(restores, cell)) value = cell.kept;
      try {
        const migration =
          value === undefined ? undefined : (migrationFor(cell.name) ?? migrationFor(stateInCallback(cell.name)));
        if (migration) value = migration(copyOf(value), fromVersion);
      } catch (cause) {
        const doing = back ? `reverting '${cell.name}' to` : `migrating '${cell.name}' from`;
        throw new MigrationError(`${doing} version ${fromVersion}: ${messageOf(cause)}`, { cause });
      }
    }
    return value;
  }

  locate(error: unknown): Place | undefined {
    return this.module.locate(error instanceof MigrationError ? error.cause : error, this.name);
  }
}
