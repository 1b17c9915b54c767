/**
 * Encrypts the secrets in a plan. A plan is stored only as `sealPlan` gives it, on disk and in Kafka alike, and no key
 * is stored with it.
 *
 * If the key is lost, a secret that came from the workflow file is taken from that file again. One that cannot be
 * found stays sealed, and is refused only by what would use it.
 */

import { createCipheriv, createDecipheriv, createHash, createHmac, hkdfSync } from 'node:crypto';
import { ContraflowError, type ErrorCode } from '../base/errors.js';
import { holdsSecret, noteSecrets, noteVariables } from '../base/redaction.js';
import type { Environment } from './document.js';
import type { Path } from './graph.js';
import type { Blueprint, Plan } from './plan.js';
import { mayHoldSecrets, secretsOf } from './secrets.js';
import type { WorkflowSpec } from './spec.js';

export interface PlanWithFile {
  plan: Plan;
  file: Blueprint;
}

/** Gives a sealed value's secret, if it can. `path` is the setting's place in a workflow file. */
export type Opener = (sealed: Sealed, path: Path) => Secret | undefined;

type MapPart = <Part>(part: Part, path: Path) => Part;

/** Every place in a plan that holds settings must be listed here. */
function mapParts<T extends PlanWithFile>(stored: T, map: MapPart): T {
  const { plan, file } = stored;
  const deployments = Object.entries(plan.deployments).map(([name, deployment]) => [
    name,
    deployment.previous ? { ...deployment, previous: map(deployment.previous, ['services', name]) } : deployment,
  ]);
  const retiredSinks = plan.retiredSinks.map((sink) => ({ ...sink, spec: map(sink.spec, ['sinks', sink.name]) }));
  return {
    ...stored,
    plan: { ...plan, spec: map(plan.spec, []), deployments: Object.fromEntries(deployments), retiredSinks },
    file: { ...file, spec: map(file.spec, []) },
  };
}

/** Copies only what changes, since params may hold large tables. `replace` must not keep the path. */
function mapValues<Part>(part: Part, path: Path, replace: (value: Secret, path: Path) => Secret): Part {
  if (typeof part === 'string' || typeof part === 'number') return replace(part, path) as Part;
  if (typeof part !== 'object' || part === null) return part;
  let copy: object | undefined;
  const isList = Array.isArray(part);
  for (const [name, inner] of isList ? part.entries() : Object.entries(part)) {
    if (isList && typeof inner === 'number') continue;
    path.push(name);
    const mapped = mapValues(inner, path, replace);
    path.pop();
    if (mapped === inner) continue;
    copy ??= isList ? [...part] : { ...part };
    Reflect.set(copy, name, mapped);
  }
  return (copy ?? part) as Part;
}

/** It seals what has been noted as a secret. `path` is where the part would stand in a workflow file. */
export function sealPart<Part>(part: Part, path: Path, key: SealingKey): Part {
  const nodeOf = (at: Path): unknown =>
    at.slice(path.length, 2).reduce<unknown>((outer, step) => Object(outer)[step], part);
  return mapValues(part, [...path], (value, at) =>
    mayHoldSecrets(at, nodeOf(at)) && !asSealed(value) && holdsSecret(value) ? key.seal(value, at.join('.')) : value,
  );
}

/** It notes all the secrets that it meets, also those that format 1 stored in the clear. */
export function openPart<Part>(part: Part, path: Path, open: Opener): Part {
  const found: Secret[] = [];
  const opened = mapValues(part, [...path], (value, at) => {
    const sealed = asSealed(value);
    const secret = sealed && open(sealed, at);
    if (secret !== undefined) found.push(secret);
    return secret ?? value;
  });
  noteSecrets(secretsOf(opened, path));
  // Such a one was known by the variable that it came from, and must not be stored in the clear next time.
  noteVariables(found.filter((secret) => !holdsSecret(secret)).map(String));
  return opened;
}

export function sealPlan<T extends PlanWithFile>(stored: T, key: SealingKey): T {
  return mapParts(stored, (part, path) => sealPart(part, path, key));
}

export function openPlan<T extends PlanWithFile>(stored: T, open: Opener): T {
  return mapParts(stored, (part, path) => openPart(part, path, open));
}

/** For a stored plan whose key is lost. `file` is the workflow file as it reads today. */
export function withoutKey(stored: PlanWithFile, file: WorkflowSpec, env: Environment): Opener {
  const valueAt = (spec: WorkflowSpec, path: Path): unknown =>
    path.reduce<unknown>((value, step) => (value as Record<string, unknown> | undefined)?.[step], spec);
  return (sealed, path) => {
    const given = env[variableOf(sealed)];
    if (given !== undefined) return sealed.type === 'number' && Number.isFinite(Number(given)) ? Number(given) : given;
    // The file's value of a setting is no stand-in for one that a live change gave it.
    const value = valueAt(stored.file.spec, path) === sealed.text ? valueAt(file, path) : undefined;
    return typeof value === 'string' || typeof value === 'number' ? value : undefined;
  };
}

const variableOf = ({ id }: Sealed): string => `CONTRAFLOW_SECRET_${id.slice(0, 8).toUpperCase()}`;

export interface SealedSetting extends Sealed {
  setting: string;
}

export function sealedIn(part: unknown, path: Path = []): SealedSetting[] {
  const found: SealedSetting[] = [];
  mapValues(part, [...path], (value, at) => {
    const sealed = asSealed(value);
    if (sealed) found.push({ ...sealed, setting: at.join('.') });
    return value;
  });
  return found;
}

/** What keeps these plans, oldest first, from running. The earlier ones are only replayed, which needs no connection. */
export function missingFrom(plans: Plan[]): SealedSetting[] {
  return plans.flatMap(({ spec }, index) =>
    index === plans.length - 1 ? sealedIn(spec) : sealedIn(spec.services, ['services']),
  );
}

export function refuseMissing(code: ErrorCode, missing: SealedSetting[]): void {
  const problems = [...new Map(missing.map((sealed) => [sealed.id, sealed])).values()].map((sealed) => ({
    message: `the secret in ${sealed.setting} is missing: its key is not here, and the workflow file did not give it`,
    hint:
      `Nothing was lost. Start once with that setting's whole value in ${variableOf(sealed)}, ` +
      `or with keys/${sealed.keyName}.json copied from the original data directory into this one.`,
  }));
  if (problems.length > 0) throw new ContraflowError(code, problems);
}

export type Secret = string | number;

const SEALED = /^\$sealed:([\da-f]{12}):([\da-f]{24}):(string|number):([\w-]+)$/;
const CIPHER = 'aes-256-gcm';
const TAG_BYTES = 16;

/** A secret as it is stored: `$sealed:KEY:ID:TYPE:DATA`, encrypted with AES-256-GCM under the key of that name. */
export interface Sealed {
  text: string;
  keyName: string;
  /** The nonce. It is the same wherever one key seals one value of one setting. */
  id: string;
  type: 'string' | 'number';
  data: string;
}

export function asSealed(value: unknown): Sealed | undefined {
  const [text, keyName, id, type, data] = (typeof value === 'string' && SEALED.exec(value)) || [];
  return text === undefined ? undefined : { text, keyName, id, type: type as Sealed['type'], data };
}

export class SealingKey {
  readonly name: string;
  private readonly forNonces: Buffer;
  private readonly forData: Buffer;

  constructor(readonly bytes: Buffer) {
    const derived = (use: string): Buffer => Buffer.from(hkdfSync('sha256', bytes, '', use, 32));
    this.name = createHash('sha256').update(bytes).digest('hex').slice(0, 12);
    this.forNonces = derived('nonces');
    this.forData = derived('data');
  }

  /** The result depends only on the arguments, so a plan shows whether its value is the one that its file had. */
  seal(secret: Secret, setting: string): string {
    const named = JSON.stringify([setting, secret]);
    const nonce = createHmac('sha256', this.forNonces).update(named).digest().subarray(0, 12);
    const cipher = createCipheriv(CIPHER, this.forData, nonce);
    const data = Buffer.concat([cipher.update(JSON.stringify(secret)), cipher.final(), cipher.getAuthTag()]);
    return ['$sealed', this.name, nonce.toString('hex'), typeof secret, data.toString('base64url')].join(':');
  }

  open({ id, data }: Sealed): Secret {
    const bytes = Buffer.from(data, 'base64url');
    const cipher = createDecipheriv(CIPHER, this.forData, Buffer.from(id, 'hex'), { authTagLength: TAG_BYTES });
    cipher.setAuthTag(bytes.subarray(-TAG_BYTES));
    return JSON.parse(Buffer.concat([cipher.update(bytes.subarray(0, -TAG_BYTES)), cipher.final()]).toString());
  }
}
