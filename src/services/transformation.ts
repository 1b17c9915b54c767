// Selects, converts, pseudonymises and renames fields. With no params, records pass as they are.
import { createHmac } from 'node:crypto';
import { defineService, type Params, param, paramSchema } from 'contraflow';
import { map } from 'rxjs';
import { type Conversion, conversion } from './traffic/numbers.js';

type Fields = Record<string, unknown>;
type Settings = ReturnType<typeof schema>;

const SHORTEST_SECRET = 16;

function names(given: unknown): string[] {
  const list: unknown = typeof given === 'string' ? given.split(',') : given;
  if (Array.isArray(list) && list.every((name) => typeof name === 'string')) return list.map((name) => name.trim());
  throw new TypeError('it takes a list of field names');
}

function byField<T>(example: string, read: (text: string) => T): (given: unknown) => Map<string, T> {
  return (given) => {
    const isMap = typeof given === 'object' && given !== null && !Array.isArray(given);
    if (!isMap || Object.values(given).some((text) => typeof text !== 'string')) {
      throw new TypeError(`it takes a map such as { ${example} }`);
    }
    return new Map(Object.entries(given).map(([field, text]) => [field, read(text.trim())]));
  };
}

function readConversion(text: string): Conversion {
  const units = text.split(/\s+to\s+/i);
  if (units.length !== 2) throw new TypeError(`"${text}" must name two units, as in "m/s to km/h"`);
  return conversion(units[0], units[1]);
}

const schema = paramSchema({
  keep: param.data(names),
  drop: param.data(names),
  convert: param.data(byField('speed: m/s to km/h', readConversion)),
  pseudonymise: param.data(names),
  secret: param.text(),
  rename: param.data(byField('vehicle: id', (name) => name)),
});

function readSettings(given: Params): Settings {
  const settings = schema(given);
  const { secret, pseudonymise = secret === undefined ? [] : ['vehicle'] } = settings;
  if (pseudonymise.length > 0 && (secret ?? '').length < SHORTEST_SECRET) {
    throw new TypeError(`pseudonyms need a "secret" of ${SHORTEST_SECRET} characters or more`);
  }
  return { ...settings, pseudonymise };
}

function transformer({ keep, drop, convert, pseudonymise, secret, rename }: Settings): (record: Fields) => Fields {
  const pseudonymOf = pseudonyms(secret ?? '');
  const wanted = (field: string): boolean =>
    (!keep || keep.includes(field) || field === 'type' || field === 'time') && !drop?.includes(field);
  const changed = (field: string, value: unknown): unknown => {
    if (value === undefined || value === null) return value;
    if (pseudonymise?.includes(field))
      return pseudonymOf(typeof value === 'object' ? JSON.stringify(value) : String(value));
    const converted = convert?.get(field);
    if (!converted) return value;
    if (typeof value === 'number') return converted(value);
    throw new TypeError(`"${field}" cannot be converted: ${JSON.stringify(value)} is not a number`);
  };
  return (record) => {
    if (typeof record !== 'object' || record === null) throw new TypeError('the record has no fields to transform');
    const result: Fields = {};
    for (const field of Object.keys(record)) {
      if (!wanted(field)) continue;
      const name = rename?.get(field);
      // A renamed field replaces one that already had the name, whichever comes first.
      if (name !== undefined || !Object.hasOwn(result, field)) result[name ?? field] = changed(field, record[field]);
    }
    return result;
  };
}

export default defineService<Fields, Fields, Settings>({
  params: readSettings,
  pipeline: (records$, { params }) => records$.pipe(map(transformer(params))),
});

const REMEMBERED = 10_000;

/** Gives the first 64 bits of an id's HMAC-SHA-256, in hex. A plain hash of a number plate is undone by trying them all. */
function pseudonyms(secret: string): (id: string) => string {
  // Only a cache: the answer does not depend on it.
  const known = new Map<string, string>();
  return (id) => {
    let pseudonym = known.get(id);
    if (pseudonym === undefined) {
      if (known.size >= REMEMBERED) known.clear();
      pseudonym = createHmac('sha256', secret).update(id).digest('hex').slice(0, 16);
      known.set(id, pseudonym);
    }
    return pseudonym;
  };
}
