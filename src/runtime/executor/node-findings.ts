/** The rule: findings belong to the revision of a node that made them, so they go once its user has mended it. */

import { redactStored } from '../../base/redaction.js';
import type { FieldCensus } from '../../formats/codec.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import { revisionOf } from '../../workflow/source-revisions.js';
import { stepIdsOf } from '../../workflow/topology.js';
import { type Finding, isWarning, storable } from '../engine/findings.js';
import { addTally, emptyTally, type Tally } from '../engine/outcome.js';
import type { NodeFindings } from '../public/handles.js';

type Totals = Record<number, Tally>;

/** Few, since one phone may send only a record a minute, and a field that turns up later takes its warning back. */
const RECORDS_TO_TELL = 20;

function revisionOfNode(plan: Plan, id: number): number {
  const service = Object.keys(plan.deployments).find((name) => plan.ids[name] === id);
  return service === undefined ? revisionOf(plan, id) : plan.deployments[service].codeRevision;
}

/** Adds what a worker reported under `plan` to the totals that are stored. */
export function addReported(totals: Totals, id: number, reported: Tally, plan: Plan): void {
  totals[id] ??= emptyTally();
  const total = totals[id];
  if (!reported.findings && !reported.census && !total.findings) addTally(total, reported);
  else {
    const revision = revisionOfNode(plan, id);
    total.findings = total.findings?.filter((finding) => finding.revision === revision);
    const findings = reported.findings?.map((finding) => storable(finding, revision));
    addTally(total, { ...reported, findings, census: reported.census && storableCensus(reported.census, revision) });
  }
}

function storableCensus({ records, unseen }: FieldCensus, revision: number): FieldCensus {
  const hidden = unseen.map((field) => ({
    ...field,
    path: redactStored(field.path),
    message: redactStored(field.message),
  }));
  return { records, unseen: hidden, revision };
}

/** A warning for each mapped field that no record has had, once that can be told. A file's last row may yet have it. */
export function unseenFields(plan: Plan, totals: Totals, name: string, ended: boolean): string[] {
  const id = plan.ids[name];
  const census = totals[id]?.census;
  if (census?.revision !== revisionOf(plan, id)) return [];
  const canTell = isFiniteSource(plan.spec.sources[name]) ? ended : census.records >= RECORDS_TO_TELL;
  return canTell ? census.unseen.map(({ message }) => message) : [];
}

/** A source's take in those of its keyed steps. */
export function findingsOf(plan: Plan, totals: Totals, name: string): Finding[] {
  const own = plan.ids[name];
  const ids = Object.hasOwn(plan.spec.sources, name) ? [own, ...stepIdsOf(own)] : [own];
  return ids.flatMap(
    (id) => totals[id]?.findings?.filter(({ revision }) => revision === revisionOfNode(plan, id)) ?? [],
  );
}

/** As a status shows them. */
export function shownFindings(findings: Finding[]): NodeFindings {
  const warnings = [...new Set(findings.filter(isWarning).map(({ message }) => message))];
  const causes = findings
    .toSorted((a, b) => a.seq - b.seq)
    .flatMap(({ reason, message: error, place, count }) =>
      reason === undefined ? [] : [{ reason, error, ...(place && { place }), count }],
    );
  return { ...(warnings.length > 0 && { warnings }), ...(causes.length > 0 && { causes }) };
}
