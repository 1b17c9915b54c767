/** The rule: a worker's death costs one record, or if a version keeps causing them, that version, on every node. */
import { formatPlace, messageOf } from '../base/errors.js';
import { dated } from '../runtime/changes/history.js';
import { Phase } from '../runtime/engine/turn-tracker.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import { locateError, scriptName } from '../runtime/modules/locate.js';
import { IN_QUARANTINE, quarantineReason, STRIKE_MEMORY_MS, STRIKES } from '../runtime/workers/watchdog.js';
import type { Death } from '../runtime/workers/worker-thread.js';
import type { Plan } from '../workflow/plan.js';
import type { NodeContext } from './context.js';

export class Watchdog {
  private strikes: { node: number; codeRevision: number; id: string | undefined; at: number }[] = [];

  constructor(private readonly context: NodeContext) {}

  /** Resolves once every node can know what to leave out. */
  async judge(plan: Plan | undefined, { error, reading, stalled, stack }: Death): Promise<void> {
    const { control, identity, log } = this.context;
    const bundleOf = (name: string): Bundle => control.bundle((plan as Plan).deployments[name].bundle) as Bundle;
    const services = Object.keys(plan?.deployments ?? {});
    const turn = reading?.phase === Phase.inTurn ? reading.turn : undefined;
    const service =
      services.find((name) => plan?.ids[name] === turn?.node) ??
      services.find((name) => stack?.includes(scriptName(bundleOf(name))));
    const place = service && locateError({ stack }, bundleOf(service));
    const why = `${place ? `${formatPlace(place)}: ` : ''}${messageOf(error)}`;
    const verdict = plan && service && (await this.convict(plan, service, turn, stalled === 'time', why));
    const summary = verdict ? `service ${service}: ${verdict}` : `a worker of ${identity.name} was replaced`;
    log.warn({ reason: why }, `Watchdog: ${summary}`);
    await control.record(dated({ action: 'watchdog', outcome: 'applied', summary: [summary], reason: why }));
    await control.table.catchUp();
  }

  private async convict(
    plan: Plan,
    service: string,
    turn: { seq: number; id: string } | undefined,
    stalled: boolean,
    why: string,
  ): Promise<string | undefined> {
    const { control } = this.context;
    const version = { node: plan.ids[service], codeRevision: plan.deployments[service].codeRevision };
    const at = performance.now();
    this.strikes = this.strikes.filter((strike) => at - strike.at < STRIKE_MEMORY_MS);
    const earlier = this.strikes.filter(
      ({ node, codeRevision }) => node === version.node && codeRevision === version.codeRevision,
    );
    const again = turn !== undefined && earlier.some(({ id }) => id === turn.id);
    if (!again) this.strikes.push({ ...version, id: turn?.id, at });
    if (!again && earlier.length + 1 >= STRIKES) {
      // Committed epochs never run again, so it may cover the journal from its start.
      await control.ruleOut({ ...version, seq: 0, why: quarantineReason(why) });
      return IN_QUARANTINE;
    }
    // A stall within a turn is that record's doing. A crash may be chance, so it must happen twice.
    if (!turn || !(stalled || again)) return undefined;
    await control.ruleOut({ ...version, seq: turn.seq, id: turn.id, why });
    return `the record ${turn.id} is a dead letter`;
  }
}
