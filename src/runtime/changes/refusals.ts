/**
 * Remembers the versions and files that were refused or rolled back. A restart has no records to try them on, so it
 * never makes them live. Only a command brings one back.
 */

import { createHash } from 'node:crypto';
import { ContraflowError } from '../../base/errors.js';
import { setCode } from '../../workflow/edits.js';
import { type Blueprint, blueprintOf, type Plan } from '../../workflow/plan.js';
import { changedServices } from '../../workflow/plan-next.js';
import { secretsOf } from '../../workflow/secrets.js';
import type { Refusals, RefusedVersion } from '../executor/plan-log.js';
import type { BundleStore } from '../modules/bundle.js';

const MOST_VERSIONS = 50;
const HINT = 'Mend it, or use `contraflow apply` to try it again.';

/** Refusals take blueprints in this form. A bundle's own hash also changes with a comment that moves its lines. */
export function byCode(bundleStore: BundleStore): (blueprint: Blueprint) => Promise<Blueprint> {
  return async ({ spec, bundles }) => {
    const entries = Object.entries(bundles).map(async ([name, bundle]) => {
      const { code, sql } = await bundleStore.get(bundle);
      return [name, hash(code + (sql?.text ?? ''))];
    });
    return { spec, bundles: Object.fromEntries(await Promise.all(entries)) };
  };
}

/** Adds the version that `refused` has of a service. `good` is what runs in its place. */
export function withVersion(
  refusals: Refusals | undefined,
  service: string,
  refused: Blueprint,
  good: Blueprint,
  withFile = false,
): Refusals {
  const bundle = refused.bundles[service];
  const codeIsGood = refused.spec.services[service].use !== undefined || Object.values(good.bundles).includes(bundle);
  const version = { bundle, ...(codeIsGood && { params: paramsDigest(refused, service) }), withFile };
  const others = withoutVersions(refusals, refused, [service]).versions ?? [];
  return { ...refusals, versions: [...others, version].slice(-MOST_VERSIONS) };
}

export function withFile(refusals: Refusals | undefined, file: Blueprint): Refusals {
  return { ...refusals, file: fileDigest(file) };
}

/** Forgets the refusals of these services' versions. */
export function withoutVersions(refusals: Refusals | undefined, blueprint: Blueprint, services: string[]): Refusals {
  const versions = refusals?.versions?.filter((version) => !services.some((name) => matches(version, blueprint, name)));
  return { ...refusals, versions };
}

/**
 * Gives `wanted` the running version in place of each that was refused, and names those services. It throws if the
 * other edits cannot go without them.
 */
export async function holdBack(
  refusals: Refusals | undefined,
  file: Blueprint,
  wanted: Blueprint,
  running: Plan,
  bundleStore: BundleStore,
): Promise<string[]> {
  if (refusals?.file === fileDigest(file)) {
    throw new ContraflowError('CHANGE_REFUSED', { message: 'this workflow file was refused before', hint: HINT });
  }
  if (!refusals?.versions?.length) return [];
  const { spec, bundles } = blueprintOf(running);
  const code = await byCode(bundleStore)(wanted);
  return changedServices(running, wanted).filter((name) => {
    const refusal = refusals.versions?.find((version) => matches(version, code, name));
    if (!refusal) return false;
    if (refusal.withFile || !Object.hasOwn(bundles, name)) {
      const message = `this version of "${name}" was refused before`;
      throw new ContraflowError('CHANGE_REFUSED', { message, hint: HINT });
    }
    setCode(wanted, name, { ...spec.services[name], bundle: bundles[name] });
    return true;
  });
}

function matches({ bundle, params }: RefusedVersion, blueprint: Blueprint, service: string): boolean {
  return bundle === blueprint.bundles[service] && (params === undefined || params === paramsDigest(blueprint, service));
}

function paramsDigest({ spec }: Blueprint, service: string): string {
  return digest(
    Object.entries(spec.services[service].params).sort(([a], [b]) => (a < b ? -1 : 1)),
    spec,
  );
}

function fileDigest({ spec, bundles }: Blueprint): string {
  return digest([spec, Object.entries(bundles)], spec);
}

/** It leaves secrets out, since a short one could be found from its hash. */
function digest(value: unknown, spec: Blueprint['spec']): string {
  const secrets = [...new Set(secretsOf(spec))].filter(Boolean);
  const text = JSON.stringify(value, (_key, inner: unknown) => {
    const isScalar = typeof inner === 'string' || typeof inner === 'number';
    return isScalar && secrets.some((secret) => String(inner).includes(secret)) ? '' : inner;
  });
  return hash(text);
}

function hash(text: string): string {
  return createHash('sha256').update(text).digest('hex').slice(0, 32);
}
