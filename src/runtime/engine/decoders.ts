import type { Codecs, Decoder } from '../../connector/connector.js';
import type { Plan } from '../../workflow/plan.js';
import { type EarlierSource, nextRevision, REVISIONS, revisionOf } from '../../workflow/source-revisions.js';
import type { SourceSpec } from '../../workflow/spec.js';

export interface DecodingSource {
  name: string;
  spec: SourceSpec;
  decode: Decoder;
}

export interface EarlierDecoding extends DecodingSource {
  /** The id of the source whose readers get its records. Left out: there is none. */
  heir: number | undefined;
}

/** A plan's decoders: one for each source, and one for each earlier revision of which a message turns up. */
export class Decoders {
  /** By id. */
  readonly sources: Map<number, DecodingSource>;
  private readonly replaced = new Map<number, { source: EarlierSource; decoding?: EarlierDecoding }>();

  constructor(
    private readonly plan: Plan,
    private readonly codecs: Codecs,
  ) {
    const sources = Object.entries(plan.spec.sources);
    this.sources = new Map(
      sources.map(([name, spec]) => [plan.ids[name], { name, spec, decode: codecs.decoder(spec) }]),
    );
    for (const source of plan.earlierSources ?? []) {
      const isBack = this.sources.has(source.id) && revisionOf(plan, source.id) === source.revision;
      if (!isBack) this.replaced.set(source.id * REVISIONS + source.revision, { source });
    }
    // A retry made while stopped names the next revision, which a source that was then renamed or removed never got.
    for (const source of (plan.earlierSources ?? []).filter(({ id }) => !this.sources.has(id))) {
      const next = source.id * REVISIONS + nextRevision(source.revision);
      if (!this.replaced.has(next)) this.replaced.set(next, { source });
    }
  }

  /** It gives nothing for a source's present revision. */
  earlier(id: number, revision: number): EarlierDecoding | undefined {
    const found = this.replaced.size > 0 ? this.replaced.get(id * REVISIONS + revision) : undefined;
    if (!found || found.decoding) return found?.decoding;
    const { name, settings: spec } = found.source;
    const heir = Object.hasOwn(this.plan.spec.sources, name) ? this.plan.ids[name] : undefined;
    found.decoding = { name, spec, heir, decode: this.codecs.decoder(spec) };
    return found.decoding;
  }
}
