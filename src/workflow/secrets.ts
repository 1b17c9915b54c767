/** Which values of a workflow are secrets. */
import { unescape as percentDecode } from 'node:querystring';
import { DERIVED_KEYS, isConnectorSection, isOwnSetting, traitsOf } from './connectors.js';
import { isRecord } from './field-reader.js';
import type { Path } from './graph.js';

/** An environment variable that was filled into a value. */
export interface Variable {
  name: string;
  value: string;
}

const SECRET_WORD =
  /(?:password|passwd|passphrase|secret|token|credential)s?\b|\b(?:pass|pgpass|pw|pwd|salt|auth|authorization|cookie|signature|sig|headers)\b|(?:api|access|private|signing|licen[cs]e|app) ?keys?\b/;
const KAFKA_SECRET = /password|secret|passphrase|\.key\.pem$|(?:oauthbearer|jaas)\.config$/;
const PLAIN_HEADER = /^(?:content-(?:type|encoding|language)|accept.*|user-agent|cache-control|host)$/i;
const URL_PARTS = /^\s*[a-z][\w+.-]*:\/\/(?:([^/?#]*)@)?[^/?#]*([^?#]*)(?:\?([^#]*))?/i;
/** A value this long is taken for a key even where its name does not say so. Shorter ones are mostly plain words. */
const KEY_LENGTH = 12;
/** Some brokers take a token as the user's name. */
const TOKEN_AS_NAME = /^(?=.*\d)(?=.*[a-z])(?:\w+ )?[a-z\d]{20,}$/i;
/** As in a database's connection string, or a key's PEM text. */
const WITHIN_TEXT = /\b(?:password|pwd|secret)\s*=\s*([^\s;&]+)|PRIVATE KEY-----\s+(\S+)/gi;
/** In a message: what follows `token=` or `key=`, and a long word of letters and digits. */
const KEY_IN_PROSE = /(?:token|key|auth|sig)=([^\s;&{]+)|\b((?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20,})\b/gi;
const QUANTITY = /^(?:true|false|-?[\d.]{1,6}(?:ms|[smhd%])?)$/i;
const SETTINGS_WITH_SECRETS = ['params', 'url', 'username', 'password', 'clientId', 'headers', 'settings'];

/** The secrets of a workflow, whether or not it is valid. `node` is the source or sink that `path` lies in. */
export function* secretsOf(value: unknown, path: Path = [], node: unknown = undefined): Generator<string> {
  if (typeof value === 'string') yield* secretsAt(path, value, [], node);
  else if (typeof value === 'object' && value !== null) {
    const holder = path.length === 2 ? value : node;
    for (const [name, inner] of Object.entries(value)) {
      // Tables in params hold numbers by the million.
      if (typeof inner !== 'number') yield* secretsOf(inner, [...path, name], holder);
      else if (!Array.isArray(value) && isSecretName(name))
        yield* secretsAt([...path, name], String(inner), [], holder);
    }
  }
}

/** Whether it lies in a setting of a user's own connector, or in a free-form one. The runtime cannot know what those mean. */
export function isInOwnSetting([section, , setting]: Path, node: unknown): boolean {
  if (!isConnectorSection(section) || !isRecord(node)) return false;
  if (!node.traits) return traitsOf(section, node).freeForm?.includes(String(setting)) === true;
  return isOwnSetting(section, setting) && !Object.hasOwn(traitsOf(section, node).paths ?? {}, setting);
}

/**
 * The paths by whose rules a value is judged. The rules go by the usual names of settings, so that they hold even for
 * a misspelt type. A connector's declared secret is also judged as a password, and a user's own setting as a param.
 */
function judgedAs(path: Path, node: unknown): Path[] {
  const [section, name, ...setting] = path;
  if (!isConnectorSection(section) || !isRecord(node)) return [path];
  if (DERIVED_KEYS[section].includes(String(setting[0]))) return [];
  const written = `${setting.join('.')}.`;
  const isDeclared = traitsOf(section, node).secrets?.some((secret) => written.startsWith(`${secret}.`));
  if (isDeclared) return [path, [section, name, 'password']];
  if (!isInOwnSetting(path, node)) return [path];
  const asParam = [section, name, 'params', ...setting];
  if (node.traits) return [path, asParam];
  // A free-form setting may hold a key at any depth. The text that a source sends is a login, and counts whole.
  const isLogin = section === 'sources' && setting.slice(1).every((step) => /^\d+$/.test(String(step)));
  return [path, asParam, [section, name, 'params', isLogin ? 'key' : setting[setting.length - 1]]];
}

export function mayHoldSecrets(path: Path, node?: unknown): boolean {
  return judgedAs(path, node).some(isPlaceForSecrets);
}

/** Names, edges and paths hold none, even where a password happens to be the same word. */
function isPlaceForSecrets([section, node, setting]: Path): boolean {
  if (section === 'broker') return node === 'users';
  return SETTINGS_WITH_SECRETS.includes(String(section === 'scheduling' ? node : setting));
}

/** The secrets in one value. `filled` are the parts of it that came from the environment. */
export function secretsAt(path: Path, text: string, filled: Variable[] = [], node: unknown = undefined): string[] {
  const isFreeForm = isInOwnSetting(path, node) && !Object(node).traits;
  const within = isFreeForm ? [...text.matchAll(KEY_IN_PROSE)].map(([, named, bare]) => named ?? bare) : [];
  return [...judgedAs(path, node).flatMap((judged) => secretsByName(judged, text, filled)), ...within];
}

function secretsByName(path: Path, text: string, filled: Variable[]): string[] {
  const [section, , setting] = path;
  const variables = filled.map(({ value }) => value);
  const within = urlSecrets(text, setting === 'url', variables);
  if (isPlaceForSecrets(path)) {
    for (const { name, value } of filled) if (isSecretVariable(name, value)) within.push(value);
    for (const [, password, key] of text.matchAll(WITHIN_TEXT)) within.push(password ?? key);
  }
  if (!isSecret(path, text, variables.length > 0)) return within;
  // "Bearer TOKEN" and "a=1; b=2" are also quoted piecemeal.
  const inHeader = section !== 'broker' && path.includes('headers') ? text.split(/[\s;,]+|=(?=[^=])/).slice(1) : [];
  return [text.trim(), ...variables.map((value) => value.trim()), ...inHeader, ...within];
}

/** Only a service knows what its params mean, so any text that a variable puts there may be a secret. */
export function possibleSecrets(path: Path, filled: Variable[]): string[] {
  if (path.includes('$file')) return [];
  return filled.map(({ value }) => value.trim()).filter((value) => !QUANTITY.test(value));
}

function isSecret(path: Path, text: string, fromEnvironment: boolean): boolean {
  // The scheduler's params are read as a service's are.
  const [section, node, setting, ...inner] = (path[0] === 'scheduling' ? ['', ...path] : path).map(String);
  if (section === 'broker') return node === 'users' && (inner.length === 0 || inner[0] === 'password');
  if ((section === 'cluster' ? node : setting) === 'settings') return KAFKA_SECRET.test(String(path.at(-1)));
  const keyLike = fromEnvironment || text.length >= KEY_LENGTH;
  if (setting === 'params')
    return inner.some(isSecretName) || (inner.length === 1 && /key$/i.test(inner[0]) && keyLike);
  if (setting === 'username') return TOKEN_AS_NAME.test(text);
  if (setting !== 'headers') return setting === 'password';
  const [header = ''] = inner;
  return isSecretName(header) || /key$/i.test(header) || (keyLike && !PLAIN_HEADER.test(header));
}

function isSecretVariable(name: string, value: string): boolean {
  return isSecretName(name) || (/key$/i.test(name) && value.length >= KEY_LENGTH);
}

/** By whole words, so that `apiToken` and `DB_PASS` count, and `passengers` does not. */
function isSecretName(name: string): boolean {
  const words = name.replace(/(?<=[a-z])(?=[A-Z])|[^A-Za-z]+/g, ' ');
  return SECRET_WORD.test(words.toLowerCase());
}

/** In a connector's address the path counts too, since that is where webhooks keep their token. */
function urlSecrets(text: string, ofConnector: boolean, variables: string[]): string[] {
  const parts = URL_PARTS.exec(text);
  if (!parts) return [];
  const [, userInfo = '', path, query = ''] = parts;
  const [user, ...rest] = userInfo.split(':');
  const password = rest.join(':');
  const basic = userInfo && Buffer.from(percentDecode(`${user}:${password}`)).toString('base64');
  const inQuery = query.split('&').flatMap((pair) => {
    const value = pair.slice(pair.indexOf('=') + 1);
    const name = pair.slice(0, -value.length - 1);
    return isSecretName(name) || /key$/i.test(name) || (ofConnector && value.length >= KEY_LENGTH) ? [value] : [];
  });
  const inPath = ofConnector ? path.split('/').filter((step) => step.length >= KEY_LENGTH && /[\dA-Z]/.test(step)) : [];
  const filledIn = variables.filter((value) => [password, path, query].some((part) => part.includes(value)));
  // A user name with no password is a token, except to PostgreSQL, where it is a role.
  const secrets = [password || (/^\s*postgres/i.test(text) ? '' : user), basic, ...inQuery, ...inPath, ...filledIn];
  return secrets.flatMap((part) => [part, percentDecode(part)]);
}
