/** Draws queries, step upon step. Every step gives the same columns, so that any can read any other. */

import { type Dice, type DrawnInput, HOUR } from './drawn-input.js';
import { either, interval, sessions, windows } from './oracle.js';

export interface Rows {
  /** A name, or a SELECT in brackets. */
  from: string;
  /** Which columns of time it has: `time`, `window_start` and `window_end`, or none. */
  kind: 'timed' | 'windowed' | 'untimed';
  /** Left out for sessions. */
  grid?: { size: number; hop?: number; zone?: string };
  /** It may give a row again. */
  revises?: boolean;
  /** A row that it gives while its source is silent may be one that the whole input does not give. */
  isHasty?: boolean;
  /** Only the last row of each `id` counts. */
  updates?: boolean;
}

/** `id` tells rows apart. `y` may be inexact or of any type, so no step reads it. */
const COLUMNS = ['id', 'k', 'g', 'u', 'x', 'n', 's', 'f'];
const TIMES = { timed: ['time'], windowed: ['window_start', 'window_end'], untimed: [] };

export class QueryDrawer {
  private readonly named: string[] = [];

  constructor(
    private readonly dice: Dice,
    private readonly input: Pick<DrawnInput, 'unit' | 'zone'>,
  ) {}

  text({ from }: Rows): string {
    const named = this.named.splice(0);
    return `${named.length > 0 ? `WITH ${named.join(',\n')}\n` : ''}SELECT * FROM ${from} result`;
  }

  /** Any query that runs on a stream. */
  stream(depth: number): Rows {
    return this.dice.one(
      () => this.timed(depth),
      () => this.windowed(depth),
      () => this.windowed(depth),
      () => this.after(this.windowed(depth - 1)),
    );
  }

  /** A step that reads the results of windows. */
  after(given: Rows): Rows {
    // A revised session may have other bounds, and so belong in another group.
    const rows = { ...given, isHasty: given.isHasty || !given.grid };
    const ways = [
      () => this.regrouped(rows),
      () => this.grouped(rows),
      () => this.ranked(rows),
      () => this.running(rows),
      () => this.lookedUp(rows),
      () => this.selected(rows),
      () => this.overStream(rows),
    ];
    return this.dice.one(...ways);
  }

  timed(depth: number): Rows {
    if (depth <= 0) return { from: this.dice.pick('a', 'a', 'b'), kind: 'timed' };
    const inner = () => this.timed(depth - this.dice.int(1, 2));
    return this.dice.one(
      () => this.selected(inner()),
      () => this.lookedUp(inner()),
      () => this.united(inner(), inner()),
      () => this.overStream(inner()),
      () => this.overStream(inner()),
      () => this.joinedByInterval(inner(), this.timed(0)),
    );
  }

  windowed(depth: number, grid = this.grid()): Rows {
    const timed = () => this.timed(depth - this.dice.int(1, 2));
    const inner = () => this.windowed(depth - 1, grid);
    if (depth <= 1 && this.dice.chance(0.7)) return this.grouped(timed(), grid);
    const ways = [
      () => this.grouped(timed(), grid),
      () => this.ranked(this.inWindows(timed(), grid)),
      () => this.joinedByWindow(this.inWindows(timed(), grid), this.inWindows(this.timed(0), grid)),
    ];
    if (depth <= 1) return this.dice.one(...ways);
    return this.dice.one(
      ...ways,
      () => this.regrouped(inner()),
      () => this.ranked(inner()),
      () => this.grouped(inner(), grid),
      () => this.united(inner(), inner()),
      () => this.joinedByWindow(inner(), inner()),
      () => this.joinedByWindow(this.inWindows(timed(), grid), inner()),
    );
  }

  /** A query with the param `final`. */
  final(depth: number): Rows {
    const rows = this.dice.one(
      () => this.timed(depth - 1),
      () => this.windowed(depth - 1),
    );
    const { pick, int, maybe } = this.dice;
    const whole: Rows = { ...rows, kind: 'untimed' };
    const last = this.dice.one(
      () => ({ ...this.running(whole), updates: false }),
      () => this.ranked(whole),
      () => this.joined(whole, { from: 'b', kind: 'untimed' }, 'l.u = r.u', pick('', 'LEFT', 'RIGHT', 'FULL')),
      () => this.rows(whole, `SELECT DISTINCT concat(k, '/', g, '/', f) AS id, k, g, f FROM ${rows.from} r`),
    );
    const limit = `${maybe(` LIMIT ${int(0, 9)}`)}${maybe(` OFFSET ${int(0, 3)}`)}`;
    return this.rows(last, `SELECT * FROM ${last.from} r ORDER BY ${this.sortKey(pick('k', 'g', 'f'))}, id${limit}`);
  }

  private rows(rows: Omit<Rows, 'from'>, select: string): Rows {
    if (this.dice.chance(0.6)) return { ...rows, from: `(${select})` };
    const from = `w${this.named.length}`;
    this.named.push(`${from} AS (${select})`);
    return { ...rows, from };
  }

  private columns({ kind }: Pick<Rows, 'kind'>, own: Record<string, string> = {}, table = 'r'): string {
    const all = {
      ...Object.fromEntries([...COLUMNS, ...TIMES[kind]].map((name) => [name, `${table}.${name}`])),
      ...own,
    };
    return Object.entries(all)
      .map(([name, value]) => `${value} AS ${name}`)
      .join(', ');
  }

  private number(r = 'r'): string {
    const forms = [
      '@.x',
      '@.x',
      '@.n',
      '@.x * @.g',
      'coalesce(@.x, @.n)',
      'abs(@.x) - @.n',
      'CASE WHEN @.f THEN @.x END',
    ];
    return this.dice.pick(...forms).replaceAll('@', r);
  }

  private condition(r = 'r'): string {
    const forms = ['@.x > 0', '@.n <> 2', '@.f', '@.f IS NOT TRUE', "@.s LIKE '%a%' OR @.x < 5", '@.k IS NOT NULL'];
    return `(${this.dice.pick(...forms).replaceAll('@', r)})`;
  }

  private sortKey(value: string): string {
    const { pick } = this.dice;
    const descending = either(' DESC', ' DESC NULLS FIRST');
    return value + pick('', descending, ' NULLS FIRST', ' DESC NULLS LAST');
  }

  private keys(): string[] {
    return this.dice.pick(['k'], ['k'], ['g'], ['u'], ['k', 'g'], ['u', 'k'], []).map((name) => `r.${name}`);
  }

  private grid(): Rows['grid'] {
    const { pick, chance } = this.dice;
    const { unit, zone } = this.input;
    if (unit === HOUR && chance(0.7)) {
      const [size, hop] = pick([24, 24], [24, 24], [1, 1], [6, 6], [24, 6], [48, 24], [3, 1]);
      return { size: size * HOUR, hop: hop * HOUR, zone };
    }
    const [size, hop] = pick([1, 1], [2, 2], [5, 5], [10, 10], [4, 2], [5, 2], [9, 3]);
    return { size: size * unit, hop: hop * unit };
  }

  /** `canGrow`: it may keep its values. */
  private aggregate(canGrow: boolean, over = ''): string {
    const { pick, maybe, one } = this.dice;
    const [x, order] = [this.number(), `ORDER BY ${this.sortKey(this.number())}, r.id`];
    const small = [
      () => pick('count(*)', 'count(r.s)', `bool_and(r.f)`, 'bool_or(r.x > 2)'),
      () => `${pick('sum', 'avg', 'min', 'max')}(${x})`,
      () => `${pick('min', 'max')}(${pick('r.s', 'r.f')})`,
      () => `${pick('stddev', 'variance', 'stddev_pop', 'var_pop')}(${x})`,
      () => `${pick('arg_min', 'arg_max')}(${x}, r.id)`,
      ...(over ? [] : [() => `${pick('first', 'last')}(r.s ${order})`]),
    ];
    const fraction = pick(0, 0.25, 0.5, 0.75, 1);
    const percentile = (kind: string) =>
      over
        ? `quantile_${kind}(${x}, ${fraction})`
        : `percentile_${kind}(${fraction}) WITHIN GROUP (ORDER BY ${x}${kind === 'cont' ? maybe(' DESC') : ''})`;
    const growing = [
      () => `${pick('count', 'sum', 'avg')}(DISTINCT ${x})`,
      () => 'count(DISTINCT r.s)',
      () => pick(`median(${x})`, percentile('cont'), percentile('disc')),
      ...(over ? [] : [() => pick(`array_agg(r.n ${order})`, `string_agg(r.s, '-' ${order})`)]),
      ...(over ? [] : [() => `string_agg(DISTINCT r.s, '-' ORDER BY ${this.sortKey('r.s')})`]),
    ];
    return `${one(...small, ...(canGrow ? growing : []))}${maybe(` FILTER (WHERE ${this.condition()})`, 0.3)}${over}`;
  }

  private summary(rows: Omit<Rows, 'from'>, keys: string[], canGrow: boolean): string {
    const keyOr = (name: string, otherwise: string) => (keys.includes(`r.${name}`) ? `r.${name}` : otherwise);
    const parts = [...keys, ...(rows.kind === 'windowed' ? ['r.window_start'] : [])];
    return this.columns(rows, {
      id: `concat('g'${parts.map((part) => `, '/', ${part}`).join('')})`,
      k: keyOr('k', "'k1'"),
      g: keyOr('g', '1'),
      u: keyOr('u', '2'),
      x: `${this.dice.pick('sum', 'max', 'min')}(${this.number()})`,
      n: 'count(*)',
      s: 'max(r.s)',
      f: 'bool_or(r.f)',
      ...Object.fromEntries(['y', 'y2', 'y3'].map((name) => [name, this.aggregate(canGrow)])),
    });
  }

  private selected(rows: Rows): Rows {
    const where = this.dice.maybe(` WHERE ${this.condition()}`);
    const own = { x: this.number(), ...(this.dice.chance(0.3) && { g: 'r.g % 2', k: 'upper(r.k)' }) };
    const isHasty = rows.isHasty || (rows.revises && where !== '');
    return this.rows({ ...rows, isHasty }, `SELECT ${this.columns(rows, own)} FROM ${rows.from} r${where}`);
  }

  private united(first: Rows, second: Rows): Rows {
    const sides = [first, second].map(
      (side, at) => `SELECT ${this.columns(side, { id: `'${at}' || r.id` })} FROM ${side.from} r`,
    );
    const rows = both(first, second);
    return this.rows({ ...rows, isHasty: rows.isHasty || first.revises !== second.revises }, sides.join(' UNION ALL '));
  }

  private lookedUp(rows: Rows): Rows {
    const { pick, maybe } = this.dice;
    const on = pick('t.id = r.k', 'r.k = t.id AND t.g >= r.g', 't.g = r.g', 't.g < r.g', 't.g = r.g AND t.id = r.k');
    const table = pick('t', 't', '(SELECT id, g, x + 1 AS x, coalesce(s, id) AS s FROM t WHERE x > 1) t');
    const from = pick(
      `${rows.from} r ${maybe('LEFT ')}JOIN ${table} ON ${on}`,
      `${table} ${maybe('RIGHT ')}JOIN ${rows.from} r ON ${on}`,
      `${rows.from} r, ${table} WHERE ${on}`,
    );
    const own = { id: "concat(r.id, '+', t.id)", x: 'r.x + t.x', s: 't.s', g: pick('r.g', 't.g') };
    return this.rows(rows, `SELECT ${this.columns(rows, own)} FROM ${from}`);
  }

  private joined(left: Rows, right: Rows, bound: string, outer: string): Rows {
    const { pick, maybe } = this.dice;
    const keys = pick(['l.k = r.k'], ['r.u = l.u'], ['l.k = r.k', 'l.g = r.g'], ['l.g = r.u'], []);
    const test = maybe(pick('l.x <= r.x', this.condition('l'), this.condition('r')), 0.4);
    const on = [...keys, bound, test].filter(Boolean).join(' AND ');
    const kind = outer === 'FULL' ? 'untimed' : left.kind;
    const own = {
      id: "concat(l.id, '&', r.id)",
      x: 'coalesce(l.x, 0) + r.x',
      s: 'r.s',
      n: 'l.n',
      g: pick('l.g', 'r.g'),
    };
    const rows = both(left, right);
    const isHasty = rows.isHasty || outer !== '' || (rows.revises && test !== '');
    const columns = this.columns({ kind }, own, outer === 'RIGHT' ? 'r' : outer === '' ? pick('l', 'r') : 'l');
    return this.rows(
      { ...rows, kind, isHasty },
      `SELECT ${columns} FROM ${left.from} l ${outer} JOIN ${right.from} r ON ${on}`,
    );
  }

  joinedByInterval(left: Rows, right: Rows, outer = this.dice.pick('', '', 'LEFT', 'RIGHT')): Rows {
    const { pick, int } = this.dice;
    const [near, far] = [int(0, 1), int(1, 2)].map((count) => interval(count * this.input.unit));
    const bound = pick(
      `r.time BETWEEN l.time - ${near} AND l.time + ${far}`,
      `r.time > l.time + ${near} AND r.time <= l.time + ${far}`,
      `l.time >= r.time AND l.time - r.time < ${far}`,
      `abs(l.time - r.time) <= ${near}`,
      'l.time = r.time',
    );
    return this.joined(left, right, bound, outer);
  }

  joinedByWindow(left: Rows, right: Rows, outer = this.dice.pick('', '', 'LEFT', 'RIGHT')): Rows {
    const bound = this.dice.pick('l.window_start = r.window_start', 'r.window_end = l.window_end');
    return this.joined(left, right, bound, outer);
  }

  private windowsOver(rows: Rows, grid: Rows['grid']): string {
    const time = rows.kind === 'timed' ? 'time' : this.dice.pick('window_start', 'window_end');
    return windows(rows.from, time, grid, COLUMNS.join(', '));
  }

  private inWindows(rows: Rows, grid: Rows['grid']): Rows {
    const next = { ...rows, kind: 'windowed' as const, grid };
    const columns = this.columns(next, { id: "concat(r.id, '@', r.window_start)" });
    return this.rows(next, `SELECT ${columns} FROM ${this.windowsOver(rows, grid)} r`);
  }

  private groups(rows: Rows, from: string, keys: string[], where: string, grid: Rows['grid']): Rows {
    const having = this.dice.maybe(this.dice.pick('count(*) > 1', 'sum(r.x) > 0'), 0.25);
    const isHasty = rows.isHasty || (rows.revises && where !== '') || having.startsWith('sum');
    const next = { kind: 'windowed' as const, grid, revises: true, isHasty };
    const bounds = either(this.dice.pick('r.window_start', 'r.window_end'), 'r.window_start, r.window_end');
    const by = [...keys, grid ? bounds : 'r.window_start, r.window_end'].join(', ');
    return this.rows(
      next,
      `SELECT ${this.summary(next, [...keys, ...(grid || rows.kind === 'timed' ? [] : ['r.window_end'])], true)} FROM ${from} r${where && ` WHERE ${where}`} GROUP BY ${by}${having && ` HAVING ${having}`}`,
    );
  }

  grouped(rows: Rows, grid = this.grid()): Rows {
    const from = rows.grid || rows.kind === 'timed' ? this.windowsOver(rows, grid) : undefined;
    const byEnd = () => windows(rows.from, 'window_end', grid, COLUMNS.join(', '));
    return this.groups(rows, from ?? byEnd(), this.keys(), this.dice.maybe(this.condition(), 0.3), grid);
  }

  private regrouped(rows: Rows): Rows {
    return this.groups(rows, rows.from, this.keys(), '', rows.grid);
  }

  inSessions(rows: Rows): Rows {
    const [keys, where] = [this.keys(), this.dice.maybe(this.condition(), 0.3)];
    const from = sessions(rows.from, 'time', this.dice.int(1, 4) * this.input.unit, keys, where || undefined);
    return this.groups(rows, from, keys, where, undefined);
  }

  running(rows: Rows): Rows {
    const keys = this.keys();
    const next = { ...rows, kind: 'untimed' as const, updates: true };
    // With no input, a stream has no row that says 0.
    const by = keys.length > 0 ? `GROUP BY ${keys.join(', ')}` : 'HAVING count(*) > 0';
    return this.rows(next, `SELECT ${this.summary(next, keys, false)} FROM ${rows.from} r ${by}`);
  }

  overStream(rows: Rows): Rows {
    const { pick, int, one } = this.dice;
    const time = rows.kind === 'timed' ? 'r.time' : rows.grid ? pick('r.window_start', 'r.window_end') : 'r.window_end';
    const keys = this.keys();
    const over = (rest: string, own = keys) =>
      ` OVER (${own.length > 0 ? `PARTITION BY ${own.join(', ')} ` : ''}ORDER BY ${time}${rest})`;
    const size = () => pick(1, 2, 5, 40, 300);
    const range = (count: number) => interval(count * this.input.unit);
    const call = () =>
      one(
        () => `lag(${this.number()}${pick('', ', 2', ', 0', ', 20', ', 1, r.n')})${over(', r.id')}`,
        () => `row_number()${over(', r.id', this.keys())}`,
        () => `${pick('rank', 'dense_rank')}()${over(pick('', `, ${this.sortKey('r.g')}`))}`,
        () => this.aggregate(false, over(pick('', ', r.id ROWS UNBOUNDED PRECEDING'))),
        () => this.aggregate(false, over(`, r.id ROWS BETWEEN UNBOUNDED PRECEDING AND ${int(1, 3)} PRECEDING`)),
        () => this.aggregate(true, over(`, r.id ROWS ${size()} PRECEDING`)),
        () => this.aggregate(true, over(`, r.id ROWS BETWEEN ${size() + 1} PRECEDING AND ${int(1, 2)} PRECEDING`)),
        () => this.aggregate(true, over(` RANGE ${range(size())} PRECEDING`)),
        () => this.aggregate(true, over(` RANGE BETWEEN ${range(size())} PRECEDING AND ${range(1)} PRECEDING`)),
        () => `${pick('first_value', 'last_value')}(r.s)${over(`, r.id ROWS ${size()} PRECEDING`)}`,
      );
    const own = { x: `lag(r.x)${over(', r.id')}`, y: call(), y2: call(), y3: call() };
    // A row that is let go in a silence makes the earlier rows of its partition late.
    const isHasty = rows.isHasty || !rows.revises;
    return this.rows({ ...rows, isHasty }, `SELECT ${this.columns(rows, own)} FROM ${rows.from} r`);
  }

  /** OVER within each window, or over the whole input. */
  private ranked(rows: Rows): Rows {
    const { pick, int, one, chance } = this.dice;
    const bound = rows.grid ? pick('r.window_start', 'r.window_end') : 'r.window_end';
    const keys = [...this.keys(), ...(rows.kind === 'windowed' ? [bound] : [])];
    const over = (rest: string) => ` OVER (${keys.length > 0 ? `PARTITION BY ${keys.join(', ')} ` : ''}${rest})`;
    const order = `ORDER BY ${this.sortKey(this.number())}`;
    const next = { ...rows, revises: true };
    if (chance(0.5)) {
      const kind = pick('row_number', 'row_number', 'rank', 'dense_rank');
      const n = `${kind}()${over(kind === 'row_number' ? `${order}, r.id` : order)}`;
      const ranks = `SELECT ${this.columns(rows, { n })} FROM ${rows.from} r`;
      const top = `SELECT * FROM (${ranks}) r WHERE n ${pick('<=', '<', '=')} ${int(1, 3)}`;
      return this.rows({ ...next, isHasty: true }, top);
    }
    const call = () =>
      one(
        () => `${pick('lag', 'lead')}(r.x, ${int(1, 2)})${over(`${order}, r.id`)}`,
        () => this.aggregate(true, over(pick('', order))),
        () =>
          this.aggregate(true, over(`${order}, r.id ROWS BETWEEN ${int(0, 2)} PRECEDING AND ${int(0, 20)} FOLLOWING`)),
        () => this.aggregate(true, over(`${order}, r.id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING`)),
        () => this.aggregate(true, over(`ORDER BY ${this.sortKey('r.x')} RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING`)),
      );
    return this.rows(next, `SELECT ${this.columns(rows, { y: call(), y2: call() })} FROM ${rows.from} r`);
  }
}

const both = (a: Rows, b: Rows): Rows => ({ ...a, revises: a.revises || b.revises, isHasty: a.isHasty || b.isHasty });
