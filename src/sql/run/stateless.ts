/** The steps of a query that keep nothing: reading, projecting, hopping and looking up. */

import { messageOf } from '../../base/errors.js';
import type { FieldWatch } from '../../formats/field-watch.js';
import type { TurnScope } from '../../operators/ambient.js';
import { windowGrid } from '../../operators/window-grid.js';
import { isRecord } from '../../workflow/field-reader.js';
import { QueryError, textOf } from '../expression.js';
import { ANY_INPUT, type Hop, type Lookup, type Project, type Read, type Retime } from '../query.js';
import { blame, type Environment, evaluator, keyEvaluator, pathReader, tester } from './evaluate.js';
import { passAt, type Stage } from './stream.js';
import { asTime } from './values.js';

type Fields = Record<string, unknown>;

/** So many of a table's rows show which columns it has. */
const ROWS_SEEN = 100;

function withValue(record: unknown, [name, ...rest]: string[], value: unknown): Fields {
  const fields = isRecord(record) ? record : { value: record };
  const isNested = rest.length > 0 && isRecord(fields[name]);
  return {
    ...fields,
    [isNested ? name : [name, ...rest].join('.')]: isNested ? withValue(fields[name], rest, value) : value,
  };
}

export function reading({ input, time }: Read, watch: FieldWatch): Stage {
  const readTime = time && pathReader(time.path);
  return (next) => (record, turn) => {
    if (input !== ANY_INPUT && turn.input !== input) return;
    const own = readTime?.(record);
    const stays = !time || own === turn.time || (time.unlessSet && own !== undefined);
    const row = stays ? record : withValue(record, time.path, turn.time);
    watch.see(row);
    next(row, turn);
  };
}

export function retiming({ time, shiftMs }: Retime, environment: Environment): Stage {
  const read = evaluator(time, environment);
  const timeOf = (row: unknown): number => {
    const value = read(row);
    if (value === null) throw new QueryError(`the record has no time in ${textOf(time)}`, undefined);
    try {
      return asTime(value);
    } catch (error) {
      throw blame(error, textOf(time), undefined);
    }
  };
  return (next) => (row, turn) => passAt(timeOf(row) + shiftMs, row, turn, next);
}

export function hopping({ grid: { size, hop, timezone } }: Hop): Stage {
  const { startAt, endOf } = windowGrid(size, hop, timezone);
  return (next) => (row, turn) => {
    const starts: number[] = [];
    for (let start = startAt(turn.time); endOf(start) > turn.time; start = startAt(start - 1)) starts.unshift(start);
    for (const start of starts) next({ row, start, end: endOf(start) }, turn);
  };
}

export function projecting({ tags, ...step }: Project, environment: Environment): Stage {
  const make = recordMaker(step, environment);
  if (!tags) return (next) => (row, turn) => next(make(row), turn);
  const [id, revised, end] = [tags.id, tags.revised, tags.end].map((tag) => evaluator(tag, environment));
  return (next) => (row, turn) => next({ row: make(row), id: id(row), revised: revised(row), end: end(row) }, turn);
}

function recordMaker({ columns, revised }: Project, environment: Environment): (row: unknown) => unknown {
  const outputs = columns.map((column) => ({ ...column, read: evaluator(column.value, environment) }));
  const isRevised = revised && tester(revised, environment);
  const names = new Set(columns.map(({ name }) => name));

  function recordOf(row: unknown): Fields {
    const record: Fields = {};
    for (const { name, read } of outputs) record[name as string] = read(row);
    return record;
  }

  /** A column that is named takes the place of a field. Of two fields with one name, the second gets its table's too. */
  function recordWithStars(row: unknown): Fields {
    const record = new Map<string, unknown>();
    for (const { name, read, table } of outputs) {
      const value = read(row);
      if (name !== undefined) record.set(name, value);
      else if (value !== null) {
        for (const [own, cell] of Object.entries(isRecord(value) ? value : { value })) {
          if (!names.has(own)) record.set(record.has(own) ? `${table}_${own}` : own, cell);
        }
      }
    }
    return Object.fromEntries(record);
  }

  if (outputs.length === 1 && names.has(undefined) && !isRevised) return outputs[0].read;
  const make = names.has(undefined) || names.has('__proto__') ? recordWithStars : recordOf;
  if (!isRevised) return make;
  return (row) => {
    const record = make(row);
    if (isRevised(row)) record.revised = true;
    return record;
  };
}

export function lookingUp(step: Lookup, environment: Environment, watch: FieldWatch): Stage {
  const table = environment.tables[step.table];
  const keys = step.byKey ? step.keys.slice(0, 1) : step.keys;
  const [keyOfRow, keyOfTable] = [0, 1].map((side) =>
    keyEvaluator(
      keys.map((pair) => pair[side]),
      environment,
    ),
  );
  const readKey = step.byKey ? evaluator(keys[0][0], environment) : undefined;
  const counts = step.where ? tester(step.where, environment) : (): boolean => true;
  const matches = tester(step.on, environment);
  let indexed: { rows: unknown; index: Map<string, unknown[]> } | undefined;

  function indexOfRows(turn: TurnScope): Map<string, unknown[]> {
    const index = new Map<string, unknown[]>();
    let seen = 0;
    for (const row of table.values()) {
      if (seen++ < ROWS_SEEN) watch.see(row);
      else if (readKey) break;
      try {
        if (readKey || !counts(row)) continue;
        const key = keyOfTable(row);
        if (!index.get(key)?.push(row)) index.set(key, [row]);
      } catch (error) {
        turn.warn(`a row of the table "${table.name}" is left out: ${messageOf(error)}`);
      }
    }
    return index;
  }

  function candidatesFor(row: unknown, turn: TurnScope): unknown[] {
    if (indexed?.rows !== table.rows) indexed = { rows: table.rows, index: indexOfRows(turn) };
    if (!readKey) return indexed.index.get(keyOfRow(row)) ?? [];
    const found = table.get(readKey(row) as string | null);
    if (found !== undefined) watch.see(found);
    return found !== undefined && counts(found) ? [found] : [];
  }

  return (next) => (left, turn) => {
    let isAlone = step.outer;
    for (const right of candidatesFor(left, turn)) {
      const pair = { left, right };
      if (!matches(pair)) continue;
      isAlone = false;
      next(pair, turn);
    }
    if (isAlone) next({ left }, turn);
  };
}
