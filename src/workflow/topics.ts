/**
 * MQTT topics: the patterns that sources subscribe to, and the templates that sinks fill. Both write a field as
 * `{name}`, and so do the templates of paths and of request bodies.
 */

/** `$queue/` is EMQX's shared subscription with no group. */
const SHARED = /^\$(?:share\/[^/]*|queue)\//;
const FIELD_LEVEL = /^\{([^{}]+)\}$/;
// What would add a level, act as a wildcard, reach the broker's `$` topics, or make a broker drop the connection.
const UNSAFE = /^\$|[%/+#\p{Cc}\p{Noncharacter_Code_Point}]/gu;
export const MAX_TOPIC_BYTES = 65_535;

export type TopicFields = Record<string, string>;

const levelsOf = (filter: string): string[] => filter.slice(sharePrefixOf(filter).length).split('/');
const isWildcard = (level: string): boolean => level === '+' || level === '#';

/** What marks a filter as shared, and is no part of the topics that it matches. Empty if it is not shared. */
export function sharePrefixOf(filter: string): string {
  return SHARED.exec(filter)?.[0] ?? '';
}

/** The filter to subscribe to: each `{name}` level becomes `+`. */
export function toMqttFilter(pattern: string): string {
  return pattern
    .split('/')
    .map((level) => (FIELD_LEVEL.test(level) ? '+' : level))
    .join('/');
}

/** The filter that a pattern amounts to, without the group of a shared subscription. */
export function plainFilter(pattern: string): string {
  return toMqttFilter(pattern.replace(SHARED, ''));
}

/** Gives the fields of the first pattern that matches, or `undefined` if none does. */
export function topicMatcher(patterns: string[]): (topic: string) => TopicFields | undefined {
  const compiled = patterns.map(compile);
  return (topic) => {
    for (const { expression, names } of compiled) {
      const match = expression.exec(topic);
      if (!match) continue;
      const fields: TopicFields = {};
      for (let i = 0; i < names.length; i++) fields[names[i]] = match[i + 1];
      return fields;
    }
    return undefined;
  };
}

function compile(pattern: string): { expression: RegExp; names: string[] } {
  const levels = levelsOf(pattern);
  const names: string[] = [];
  // A filter that starts with a wildcard does not match the broker's own `$` topics.
  const guard = isWildcard(toMqttFilter(levels[0])) ? '(?!\\$)' : '';
  let end = '$';
  if (levels.at(-1) === '#') {
    levels.pop();
    end = levels.length > 0 ? '(?:/|$)' : '';
  }
  const parts = levels.map((level) => {
    const name = FIELD_LEVEL.exec(level)?.[1];
    if (name === undefined) return level === '+' ? '[^/]*' : literally(level);
    names.push(name);
    return '([^/]*)';
  });
  return { expression: new RegExp(`^${guard}${parts.join('/')}${end}`), names };
}

export function literally(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}

export function topicPatternProblem(pattern: string): string | undefined {
  const general = topicProblem(pattern);
  if (general) return general;
  if (pattern.startsWith('$share/') && !/^\$share\/[^/+#{}]+\/./.test(pattern)) {
    return 'a shared subscription is written $share/GROUP/TOPIC, with no wildcard in the group';
  }
  if (pattern === '$queue/') return 'a queue subscription is written $queue/TOPIC';
  const levels = levelsOf(pattern);
  const names = new Set<string>();
  for (const [index, level] of levels.entries()) {
    const name = FIELD_LEVEL.exec(level)?.[1];
    if (name !== undefined) {
      if (!/^[\p{L}\p{N}_-]+$/u.test(name) || name === '__proto__') {
        return `"${level}" is no field name: use letters, digits, "_" and "-"`;
      }
      if (names.has(name)) return `the field ${level} appears twice`;
      names.add(name);
    } else if (/[{}]/.test(level)) {
      return `a field must be a whole level, as in fleet/{vehicle}/data, but found "${level}"`;
    } else if (level.includes('#') && (level !== '#' || index < levels.length - 1)) {
      return '"#" must be a whole level, and the last';
    } else if (level.includes('+') && level !== '+') {
      return `"+" must be a whole level, but found "${level}"`;
    }
  }
  return undefined;
}

/** Percent-encodes what would not stay within one level of a topic. */
export function toTopicLevel(value: string): string {
  return value.toWellFormed().replace(UNSAFE, encodeURIComponent);
}

/** A filter of a broker's user, with each `{user}` filled in. No name can act as a wildcard or reach another's level. */
export function filterForUser(filter: string, user: string): string {
  return filter.replaceAll('{user}', () => toTopicLevel(user));
}

export function userFilterProblem(filter: string): string | undefined {
  const filled = filterForUser(filter, 'user');
  if (/[{}]/.test(filled)) return 'its only field is {user}; write "+" for any one level';
  if (filter.startsWith('$share/')) return 'the embedded broker has no shared subscriptions';
  return topicPatternProblem(filled);
}

/** A field, or a brace that stands for itself: `{{}` or `{}}`. */
const BRACED = /\{([{}]|[^{}]*)\}/;

/** Literal text at even indexes, field paths at odd ones. */
export function splitTemplate(template: string): string[] {
  const [first, ...rest] = template.split(BRACED);
  const parts = [first];
  for (let at = 0; at < rest.length; at += 2) {
    if (/[{}]/.test(rest[at])) parts[parts.length - 1] += rest[at] + rest[at + 1];
    else parts.push(rest[at], rest[at + 1]);
  }
  return parts;
}

export function templateProblem(template: string): string | undefined {
  for (const [index, part] of template.split(BRACED).entries()) {
    if (index % 2 === 0 && /[{}]/.test(part)) return 'a brace has no partner: write a field as {vehicle}';
    if (index % 2 === 1 && part.split('.').some((step) => step === '' || step !== step.trim())) {
      return `"{${part}}" names no field: write it as {vehicle} or {position.cell}`;
    }
  }
  return undefined;
}

/** Matches every topic that the template can give. All from a level's first field to its last may be any text. */
export function templateMatcher(template: string): RegExp {
  const texts = template.split(/\{[^{}]*\}(?:[^/{}]*\{[^{}]*\})*/);
  return new RegExp(`^${texts.map(literally).join('[^/]*')}$`);
}

export function topicTemplateProblem(template: string): string | undefined {
  const general = topicProblem(template) ?? templateProblem(template);
  if (general) return general;
  const text = splitTemplate(template)
    .filter((_, index) => index % 2 === 0)
    .join('');
  if (/[{}]/.test(text)) return 'a brace has no partner: write a field as {vehicle}';
  if (!/[+#]/.test(text)) return undefined;
  return 'a topic to publish to cannot hold the wildcards "+" and "#"; write a field as {vehicle}';
}

function topicProblem(topic: string): string | undefined {
  if (topic === '') return 'a topic cannot be empty';
  if (/\p{Cc}/u.test(topic)) return 'a topic cannot hold control characters, such as a line break';
  if (Buffer.byteLength(topic) > MAX_TOPIC_BYTES) return `a topic cannot be longer than ${MAX_TOPIC_BYTES} bytes`;
  return undefined;
}

/** Whether some topic matches both. */
export function filtersOverlap(a: string, b: string): boolean {
  const [left, right] = [levelsOf(a), levelsOf(b)];
  // A filter that starts with a wildcard does not match the broker's own `$` topics.
  if (isWildcard(left[0]) !== isWildcard(right[0]) && (left[0][0] === '$' || right[0][0] === '$')) return false;
  for (let at = 0; at < Math.max(left.length, right.length); at++) {
    if (left[at] === '#' || right[at] === '#') return true;
    if (at >= left.length || at >= right.length) return false;
    if (left[at] !== right[at] && left[at] !== '+' && right[at] !== '+') return false;
  }
  return true;
}

/** The narrowest filter that matches all that two overlapping ones do. */
function covering(a: string, b: string): string {
  const [left, right] = [levelsOf(a), levelsOf(b)];
  const levels: string[] = [];
  for (let at = 0; at < Math.max(left.length, right.length) && levels.at(-1) !== '#'; at++) {
    if (left[at] === '#' || right[at] === '#') levels.push('#');
    else levels.push(left[at] === right[at] ? left[at] : '+');
  }
  return sharePrefixOf(a) + levels.join('/');
}

/**
 * Filters that bring each of the patterns' topics once, as a broker may send a message once for each filter that
 * matches it. Where patterns overlap in part, they bring other topics too.
 */
export function disjointFilters(patterns: string[]): string[] {
  const filters: string[] = [];
  for (const pattern of patterns) {
    let filter = toMqttFilter(pattern);
    for (;;) {
      const at = filters.findIndex((it) => sharePrefixOf(it) === sharePrefixOf(filter) && filtersOverlap(it, filter));
      if (at < 0) break;
      filter = covering(filter, filters.splice(at, 1)[0]);
    }
    filters.push(filter);
  }
  return filters;
}

/** No one filter can stand for two that are shared with different groups. */
export function sharedOverlapProblem(patterns: string[]): string | undefined {
  const filters = disjointFilters(patterns);
  for (const [at, filter] of filters.entries()) {
    const other = filters.slice(at + 1).find((it) => filtersOverlap(it, filter));
    if (other) return `"${filter}" and "${other}" overlap, so a message could come twice: share both in the same way`;
  }
  return undefined;
}

/** Whether it is one of MQTT's own filters, in which braces mean nothing. */
export function isValidFilter(filter: string): boolean {
  const levels = filter.split('/');
  const isSound = (level: string, at: number): boolean =>
    level === '+' || (level === '#' && at === levels.length - 1) || !/[+#\0]/.test(level);
  return filter !== '' && levels.every(isSound);
}

/** Bytes that were not UTF-8 grow when they are decoded, so a topic that came in a packet may not fit in one. */
export function isValidTopic(topic: string): boolean {
  return topic !== '' && !/[+#\0]/.test(topic) && Buffer.byteLength(topic) <= MAX_TOPIC_BYTES;
}

/** Whether `filter` matches every topic that `inner` does. A topic is a filter that matches only itself. */
export function covers(filter: string, inner: string): boolean {
  if (inner.startsWith('$') && /^[+#]/.test(filter)) return false;
  const [levels, innerLevels] = [filter.split('/'), inner.split('/')];
  for (const [at, level] of levels.entries()) {
    if (level === '#') return true;
    const other = innerLevels[at];
    if (other === undefined || other === '#' || (level !== '+' && level !== other)) return false;
  }
  return levels.length === innerLevels.length;
}
