/** A bundle is a compiled service. It is known by the hash of its content, and stored for as long as a plan uses it. */
import { createHash } from 'node:crypto';
import { basename } from 'node:path';
import { ContraflowError, type Problem } from '../../base/errors.js';
import { inMib, MAX_BUNDLE_BYTES } from '../../base/limits.js';
import { sizeText } from '../../base/quantities.js';
import type { Query } from '../../sql/query.js';
import type { DocumentStore } from '../../storage/contracts.js';
import { Damage } from '../../storage/failures.js';
import { bundlesOf, type Plan } from '../../workflow/plan.js';
import type { CodeOrigin } from '../../workflow/spec.js';

/** A service compiled to one CommonJS module. It requires only `contraflow`, `rxjs` and Node's own modules. */
export interface Bundle {
  /** The absolute path of the file that it was compiled from. */
  file: string;
  code: string;
  /** A source map as JSON, with absolute paths as its sources. */
  map: string;
  warnings: Problem[];
  /** For a query. `code` is then that of its functions, or empty. */
  sql?: QueryText;
  /** The plan of a query or an alert. It is made when the bundle joins a workflow. */
  query?: Query;
}

export interface QueryText {
  text: string;
  /** Left out: it was written in the workflow, or in a request. */
  file?: string;
}

export function checkBundleSize({ file, code, map }: Omit<Bundle, 'warnings'>): void {
  if (Buffer.byteLength(code) + Buffer.byteLength(map) <= MAX_BUNDLE_BYTES) return;
  throw new ContraflowError('MODULE_INVALID', {
    message: `the service and its imports come to more than the limit of ${inMib(MAX_BUNDLE_BYTES)}`,
    place: { file },
    hint: 'Pass large tables as params with $file, or read them from disk, in place of importing them.',
  });
}

/** Leaves folders out, so that a project that is moved keeps its hashes. */
export function bundleHash({ file, code, map, sql, query }: Bundle): string {
  const positions = /"mappings":\s*"([^"]*)"/.exec(map)?.[1];
  return createHash('sha256')
    .update(`${basename(file)}\0${code}\0${positions}`)
    .update(sql || query ? JSON.stringify([sql?.text, query]) : '')
    .digest('hex')
    .slice(0, 32);
}

/** Compiled services by content hash. A bundle reaches the disk only when a plan that uses it is about to. */
export class BundleStore {
  private readonly unstored = new Map<string, Bundle>();
  private sizes = new Map<string, number>();

  constructor(private readonly documents?: DocumentStore) {}

  add(bundle: Bundle): string {
    checkBundleSize(bundle);
    const hash = bundleHash(bundle);
    this.unstored.set(hash, bundle);
    return hash;
  }

  async get(hash: string): Promise<Bundle> {
    const bundle = this.unstored.get(hash) ?? (await this.documents?.get<Bundle>(hash));
    if (bundle) return bundle;
    const hint = 'Restore the data directory from a backup.';
    throw new ContraflowError('STORAGE_CORRUPT', { message: `the stored bundle ${hash} is missing`, hint });
  }

  /** The size of the plan's bundles, once it has been measured. */
  bytesOf(plan: Plan): number {
    return bundlesOf(plan).reduce((sum, hash) => sum + (this.sizes.get(hash) ?? 0), 0);
  }

  async measure(plan: Plan): Promise<void> {
    for (const hash of bundlesOf(plan)) {
      if (!this.sizes.has(hash)) this.sizes.set(hash, Buffer.byteLength(JSON.stringify(await this.get(hash))));
    }
  }

  async store(plan: Plan): Promise<void> {
    const needed = bundlesOf(plan).filter((hash) => this.unstored.has(hash));
    await this.measure(plan);
    const [bytes, budget] = [this.bytesOf(plan), plan.spec.storage.bundles];
    if (needed.length > 0 && bytes > budget) {
      throw new ContraflowError('CHANGE_REFUSED', {
        message: `the services' code would take ${sizeText(bytes)}, over the budget of ${sizeText(budget)}`,
        hint: 'Raise storage.bundles in the workflow file.',
      });
    }
    await Promise.all(needed.map((hash) => this.documents?.put(hash, this.unstored.get(hash))));
  }

  /** Stores again those of the plan's bundles that are damaged or missing and were just compiled, and names them. */
  async mend(plan: Plan): Promise<string[]> {
    const mended: string[] = [];
    for (const hash of bundlesOf(plan)) {
      if (!this.documents || !this.unstored.has(hash)) continue;
      const stored = await this.documents.get(hash).catch((error) => {
        if (!(error instanceof Damage)) throw error;
      });
      if (stored) continue;
      await this.documents.put(hash, this.unstored.get(hash));
      mended.push(hash);
    }
    return mended;
  }

  /** Call it between changes. */
  async keepOnly(plans: Plan[]): Promise<void> {
    this.unstored.clear();
    const needed = new Set(plans.flatMap(bundlesOf));
    this.sizes = new Map([...this.sizes].filter(([hash]) => needed.has(hash)));
    for (const hash of (await this.documents?.names()) ?? []) if (!needed.has(hash)) await this.documents?.delete(hash);
  }
}

export interface CompiledCode {
  bundle: Bundle;
  origin: CodeOrigin;
}
