/**
 * The secrets of a cluster's plans. A node asks the others for a key that it lacks. If none has it, as when all have new
 * disks, it takes the secrets from its own file, and stores them under its own key for the nodes that follow.
 */

import { createPublicKey, diffieHellman, generateKeyPairSync, type KeyObject, randomUUID } from 'node:crypto';
import type { Condition } from '../base/waiting.js';
import type { Keyring } from '../storage/plan-documents.js';
import type { Logger } from '../telemetry/logger.js';
import {
  asSealed,
  type Opener,
  openPlan,
  type PlanWithFile,
  type Sealed,
  SealingKey,
  sealedIn,
  withoutKey,
} from '../workflow/sealed-plan.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import type { Table } from './table.js';

/** By the id of a value whose key is lost, that value sealed anew. */
const RESEALED = 'resealed/';
const REQUEST = 'key-request/';
const ANSWER = 'key-answer/';
/** Longer than a node may be silent and still count as running. */
const ANSWER_MS = 8000;

export interface SecretSources {
  keys: Keyring;
  /** This node's workflow file. */
  file: WorkflowSpec;
}

export class ClusterSecrets {
  /** The one to seal with. It follows the plans, so that a change needs no new exchange. */
  key: SealingKey;
  private readonly exchange: KeyExchange;
  /** The keys that no node gave when it was last asked. */
  private readonly lost = new Set<string>();

  constructor(
    private readonly table: Table,
    private readonly sources: SecretSources,
    changed: Condition,
    private readonly log: Logger,
  ) {
    this.key = sources.keys.first;
    this.exchange = new KeyExchange(table, sources.keys, changed);
  }

  /** With the keys that this node has. */
  readonly open: Opener = (stored) => {
    for (const sealed of this.formsOf(stored)) {
      const key = this.sources.keys.get(sealed.keyName);
      if (!key) continue;
      this.key = key;
      return key.open(sealed);
    }
    return undefined;
  };

  /** The keys to ask for next: one for each value that this node cannot open. */
  lacking(stored: PlanWithFile, tried = this.lost): string[] {
    const names = sealedIn(stored)
      .map((sealed) => this.formsOf(sealed).map(({ keyName }) => keyName))
      .filter((forms) => !forms.some((name) => this.sources.keys.get(name)))
      .flatMap((forms) => forms.find((name) => !tried.has(name)) ?? []);
    return [...new Set(names)];
  }

  /** Opens all that can be found. `again` also asks for the keys that were given up on. */
  async find<Stored extends PlanWithFile>(stored: Stored, again: boolean): Promise<Stored> {
    const { table, lost, sources } = this;
    const tried = new Set(again ? [] : lost);
    // Another node may seal the values anew while this one waits, under a key that is then worth asking for.
    for (;;) {
      const names = this.lacking(stored, tried);
      if (names.length === 0) break;
      await Promise.all(names.map((name) => this.exchange.ask(name)));
      for (const name of names) {
        tried.add(name);
        if (!sources.keys.get(name)) lost.add(name);
      }
    }
    const recover = withoutKey(stored, sources.file, process.env);
    const resealed = new Map<string, { setting: string; text: string }>();
    const opened = openPlan(stored, (sealed, path) => {
      const known = this.open(sealed, path);
      const [secret, setting] = [known ?? recover(sealed, path), path.join('.')];
      if (known === undefined && secret !== undefined)
        resealed.set(sealed.id, { setting, text: this.key.seal(secret, setting) });
      return secret;
    });
    if (resealed.size === 0) return opened;
    const settings = [...new Set([...resealed.values()].map(({ setting }) => setting))];
    this.log.warn(
      { settings },
      "No node has the key of these secrets, so the cluster takes them from this node's file",
    );
    await Promise.all([...resealed].map(([id, { text }]) => table.put(RESEALED + id, text)));
    await table.catchUp();
    return opened;
  }

  /** The rows that no plan needs. */
  stale(): string[] {
    const needed = new Set(sealedIn(this.table.list('plan/')).map(({ id }) => RESEALED + id));
    return [...this.table.keys(RESEALED).filter((row) => !needed.has(row)), ...this.exchange.leftOver];
  }

  private formsOf(sealed: Sealed): Sealed[] {
    const resealed = asSealed(this.table.get(RESEALED + sealed.id));
    return resealed ? [resealed, sealed] : [sealed];
  }
}

interface Request {
  keyName: string;
  publicKey: string;
}

interface Answer {
  sealedKey: string;
  publicKey: string;
}

function newPair(): { publicKey: string; privateKey: KeyObject } {
  const { publicKey, privateKey } = generateKeyPairSync('x25519');
  return { publicKey: publicKey.export({ type: 'spki', format: 'pem' }).toString(), privateKey };
}

const sharedKey = (privateKey: KeyObject, theirs: string): SealingKey =>
  new SealingKey(diffieHellman({ privateKey, publicKey: createPublicKey(theirs) }));

/**
 * How a node gets the key that seals the cluster's secrets, though Kafka never holds it. It asks with a public key that
 * it has just made, and a node that has the key answers with a copy that only the asker can read. Reading the topic
 * gives nothing away, and whoever can write to it can run code on every node anyway.
 */
class KeyExchange {
  constructor(
    private readonly table: Table,
    private readonly keys: Keyring,
    private readonly changed: Condition,
  ) {
    // Not at once: a node that starts reads old requests too, and the deletion of each follows it.
    table.watch((key) => key.startsWith(REQUEST) && setImmediate(() => this.answer(key).catch(() => {})));
  }

  /** Adds the key to this node's own, if some node answers in time. */
  async ask(keyName: string): Promise<void> {
    const { table } = this;
    const [id, { publicKey, privateKey }] = [randomUUID(), newPair()];
    await table.put(REQUEST + id, { keyName, publicKey } satisfies Request);
    await this.changed.until(() => table.get(ANSWER + id) !== undefined, ANSWER_MS);
    const answer = table.get<Answer>(ANSWER + id);
    if (answer) {
      const text = sharedKey(privateKey, answer.publicKey).open(asSealed(answer.sealedKey) as Sealed);
      await this.keys.add(new SealingKey(Buffer.from(String(text), 'base64')));
    }
    await Promise.all([REQUEST, ANSWER].map((kind) => table.put(kind + id, undefined)));
  }

  private async answer(row: string): Promise<void> {
    const request = this.table.get<Request>(row);
    const key = request && this.keys.get(request.keyName);
    const id = row.slice(REQUEST.length);
    if (!key || this.table.get(ANSWER + id)) return;
    const { publicKey, privateKey } = newPair();
    const sealedKey = sharedKey(privateKey, request.publicKey).seal(key.bytes.toString('base64'), id);
    await this.table.put(ANSWER + id, { sealedKey, publicKey } satisfies Answer);
  }

  /** Answers that came after their asker had left. */
  get leftOver(): string[] {
    return this.table.keys(ANSWER).filter((row) => !this.table.get(REQUEST + row.slice(ANSWER.length)));
  }
}
