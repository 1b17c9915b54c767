/** Draws expressions of each type. Where DuckDB departs from PostgreSQL, it is given a form that means the same. */

import type { Dice } from './drawn-input.js';
import { either, interval } from './oracle.js';

/**
 * `N`, `I`, `T`, `B`, `L` and `D` in braces stand for a number, a whole number, text, a boolean, a list and a time. A
 * digit after the letter makes it the same one each time. Words between bars are a choice, which is made once.
 */
const FORMS: Record<string, string[]> = {
  I: [
    '({I} {+|-|*} {I})',
    '(- {I})',
    '({I} % nullif({I}, 0))',
    'mod({I}, nullif({I}, 0))',
    either('div({I1}, nullif({I2}, 0))', '({I1} // nullif({I2}, 0))'),
    '{abs|sign}({I})::bigint',
    '({I} {&|¬} {I})',
    '(abs({I}) {<<|>>} {0|1|3})',
    '{length|char_length}({T})',
    'strpos({T}, {T})',
    'position({T} IN {T})',
    either('{N1}::integer', 'round({N1})::bigint'),
    'CAST({B} AS integer)::bigint',
    '({I}::text)::bigint',
    either('{cardinality|array_length}({L1})', 'len({L1})'),
    '({L})[{0|1|2|5}]',
    either('({L1} -> {0|1|-1})', '(to_json({L1}) ->> {0|1|-1})::bigint'),
    'CASE {I} WHEN {I} THEN {I} WHEN {I} THEN {I} END',
    ...['extract({U} FROM @)', "date_part('{U}', @)"].map((form) =>
      either(form.replace('@', '{D1}'), `${form.replace('@', 'ts({D1})')}::bigint`).replaceAll('{U}', '{U1}'),
    ),
    '{greatest|least|coalesce|nullif}({I}, {I})',
  ],
  N: [
    '{I}::double precision',
    '({N} {+|-|*} {N})',
    '({N} / nullif({N}, 0))',
    '({N} % nullif({I}, 0))',
    '{abs|floor|ceil|round|trunc}({N})',
    '{round|trunc}(x / 8, {1|2|-1})',
    'sqrt(abs({N}))',
    '{greatest|least|coalesce}({N}, {N}, {N})',
    'CASE WHEN {B} THEN {N} WHEN {B} THEN {N} ELSE {N} END',
    either('extract(epoch FROM {D1})', 'epoch(ts({D1}))'),
    either('extract(second FROM {D1})', '(extract(millisecond FROM ts({D1})) / 1000)'),
    either('(x::text)::numeric', 'x'),
  ],
  T: [
    '({T} ¬¬ {T})',
    '({T} ¬¬ {I})',
    'concat({T}, {I}, {B})',
    'concat_ws({T}, {T}, {T}, {I})',
    '{lower|upper|trim|ltrim|rtrim}({T})',
    '{trim|ltrim|rtrim}({T}, {T})',
    'trim({LEADING|TRAILING|BOTH} {T} FROM {T})',
    'substring({T}, abs({I}))',
    'substring({T} FROM abs({I}) FOR abs({I}))',
    '{left|right}({T}, {I})',
    "{lpad|rpad}({T}, ({I} % 9)::integer, {'-'|'xy'})",
    'replace({T}, {T}, {T})',
    "split_part({T}, {','|'a'|' '}, {1|2|3|-1})",
    "regexp_replace({T}, {'a'|'[a-c]+'|'(.)(b)'|'^.'}, {'-'|'$1'|''}{|, 'g'|, 'i'})",
    "regexp_replace({T}, '(.)(b)', '\\2\\1')",
    either("(regexp_match({T1}, '(a.)'))[1]", "nullif(regexp_extract({T1}, '(a.)', 1), '')"),
    either(
      "array_to_string({L1}, '-')",
      "CASE WHEN {L1} IS NOT NULL THEN coalesce(array_to_string({L1}, '-'), '') END",
    ),
    "(string_to_array(nullif({T}, ''), ','))[{1|2|3}]",
    '{I}::text',
    '{B}::text',
    '{greatest|least|coalesce|nullif}({T}, {T})',
    'CASE WHEN {B} THEN {T} END',
    either("(p ->> {'q'|'r'|'none'})", "(to_json(p) ->> {'q'|'r'|'none'})"),
    either("(json_build_object('v', {T1}) ->> 'v')", "(json_object('v', {T1}) ->> 'v')"),
    either("to_char({D1}, 'YYYY-MM-DD HH24:MI:SS.MS')", "strftime(ts({D1}), '%Y-%m-%d %H:%M:%S.%g')"),
    either("to_char({D1}, 'Dy Day Mon Month YY HH12 AM')", "strftime(ts({D1}), '%a %A %b %B %y %I %p')"),
  ],
  B: [
    '({B} {AND|OR} {B})',
    '(NOT {B})',
    ...['N', 'I', 'T', 'B', 'D'].flatMap((type) => [
      `({${type}} {=|<>|!=|<|<=|>|>=|IS DISTINCT FROM|IS NOT DISTINCT FROM} {${type}})`,
      `({${type}} IS {|NOT} NULL)`,
    ]),
    ...['I', 'T'].flatMap((type) => [
      `({${type}} {|NOT} IN ({${type}}, {${type}}{|, NULL}))`,
      `({${type}} {|NOT} BETWEEN {${type}} AND {${type}})`,
    ]),
    '({I} {|NOT} IN (1, 2, -3{|, NULL}))',
    "({T} {|NOT} IN ('a', '', '[a]'{|, NULL}))",
    "({I} {=|<|>=} '2')",
    '({B} IS {|NOT} {TRUE|FALSE})',
    "({T} {|NOT} {LIKE|ILIKE} {'a%'|'%b%'|'_'|'%_c'|'x_y'|'%ö%ö'|'%a%a%'|''|'50!%' ESCAPE '!'})",
    '({T} LIKE {T})',
    either("({T1} ~ {'^a'|'b.$'|'^x.y$'|'[A-Z]'})", "regexp_matches({T1}, {'^a'|'b.$'|'^x.y$'|'[A-Z]'})"),
    either("({T1} !~* '^a')", "(NOT regexp_matches({T1}, '^a', 'i'))"),
    either("regexp_like({T1}, 'B', 'i')", "regexp_matches({T1}, 'B', 'i')"),
    'starts_with({T}, {T})',
    either('({I1} = ANY({L1}))', 'CASE WHEN {L1} IS NOT NULL THEN {I1} = ANY({L1}) END'),
    '{I}::boolean',
    either("({D1} >= '2024-06-01')", "(ts({D1}) >= '2024-06-01')"),
  ],
  L: ['ARRAY[{I}, {I}]', 'coalesce({L}, {L})'],
  D: [
    `({D} {+|-} ${interval(5_400_000)})`,
    `({D} + {I} % 50 * ${either("INTERVAL '1 day 2 hours'", '93600000')})`,
    either("date_trunc('{P1}', {D1})", "epoch_ms(date_trunc('{P1}', ts({D1})))"),
    either(
      "date_trunc('{day|week|month|year}', {D1}, {Z1})",
      "from_wall({Z1}, epoch_ms(date_trunc('{day|week|month|year}', ts(to_wall({Z1}, {D1})))))",
    ),
    either("date_bin(INTERVAL '15 minutes', {D1})", "epoch_ms(time_bucket(INTERVAL '15 minutes', ts({D1})))"),
    either('to_timestamp({D1} / 1000)', '{D1}'),
    either('{D1}::date', 'epoch_ms(ts({D1})::date)'),
    either(`to_char({D1}, 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')::timestamp`, '{D1}'),
  ],
  /** Two libraries may differ in the last digit of these, so nothing is made of them. */
  A: [
    '{sin|cos|tan|atan|radians|degrees}(x)',
    '{asin|acos|exp}(x / 10)',
    '{ln|log|log10}(abs({N}) + 1)',
    'log(2, abs({N}) + 1)',
    'atan2(x, n)',
    'power(abs(x) + 1, n)',
    '(x ^ 2 * pi())',
    either('distance(x, n, 60, x * 9)', 'metres(x, n, 60, x * 9)'),
    either('(time AT TIME ZONE {Z1})', 'to_wall({Z1}, time)'),
    either('extract(hour FROM time AT TIME ZONE {Z1})', 'hour(ts(to_wall({Z1}, time)))'),
    either(
      "(date_trunc('day', time AT TIME ZONE {Z1}) AT TIME ZONE {Z1})",
      "from_wall({Z1}, epoch_ms(date_trunc('day', ts(to_wall({Z1}, time)))))",
    ),
    either('{D1}::time', '({D1} % 86400000)'),
  ],
};

const LEAVES: Record<string, string[]> = {
  I: ['n', 'n', 'g', 'p.q', ...['0', '1', '2', '(-2)', 'NULL'].map((value) => either(value, `${value}::bigint`))],
  N: ['x', 'x', ...['0.5', '2.25', '1e1', 'NULL'].map((value) => either(value, `${value}::double`))],
  T: ['s', 's', 'k', 'p.r', "'a'", "''", "'b'", either('NULL', 'NULL::text')],
  B: ['f', 'f', 'true', 'false', either('NULL', 'NULL::boolean')],
  L: ['l'],
  D: ['time'],
  U: ['millisecond', 'minute', 'hour', 'day', 'dow', 'isodow', 'doy', 'week', 'month', 'quarter', 'year'],
  P: ['second', 'minute', 'hour', 'day', 'week', 'month', 'quarter', 'year'],
  Z: ["'Europe/Helsinki'", "'America/Chicago'", "'Asia/Kathmandu'", "'America/Santiago'"],
};

export function drawExpression(dice: Dice, type = dice.pick(...Object.keys(FORMS)), depth = 3): string {
  if (!FORMS[type] || (LEAVES[type] && (depth === 0 || dice.chance(0.2)))) return dice.pick(...LEAVES[type]);
  const made = new Map<string, string>();
  const filled = dice.pick(...FORMS[type]).replace(/\{([^{}]*)\}/g, (_, hole: string) => {
    if (/^[A-Z]$/.test(hole)) return drawExpression(dice, hole, depth - 1);
    if (!made.has(hole))
      made.set(hole, hole.includes('|') ? dice.pick(...hole.split('|')) : drawExpression(dice, hole[0], depth - 1));
    return made.get(hole);
  });
  // A bar would end a choice.
  return filled.replaceAll('¬', '|');
}
