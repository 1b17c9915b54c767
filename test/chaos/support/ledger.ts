/** What was sent, acknowledged and received, kept outside the runtime. It shares no code with it. */
import { isDeepStrictEqual } from 'node:util';

export interface Message {
  /** Its place among all that were sent. */
  serial: number;
  vehicle: string;
}

/** What the service under test emits: its whole state for the vehicle. */
export interface Output extends Message {
  count: number;
  sum: number;
  version: number;
}

type Sink = 'mqtt' | 'http';
const VEHICLES = 20;

export class Ledger {
  readonly sent: (Message & { leastVersion: number })[] = [];
  readonly acknowledged = new Set<number>();
  readonly received: Record<Sink, Map<number, { id: string; output: Output }>> = { mqtt: new Map(), http: new Map() };
  repeats = 0;
  /** The newest version whose deployment was confirmed. */
  version = 1;
  private readonly changedRepeats: string[] = [];

  /** A vehicle keeps to one source, so its messages have an order. */
  next(source: string): Message {
    const message = { serial: this.sent.length, vehicle: `${source}${this.sent.length % VEHICLES}` };
    this.sent.push({ ...message, leastVersion: this.version });
    return message;
  }

  receive(sink: Sink, id: string, output: Output): void {
    const first = this.received[sink].get(output.serial);
    if (!first) this.received[sink].set(output.serial, { id, output });
    else if (isDeepStrictEqual(first, { id, output })) this.repeats++;
    else this.changedRepeats.push(`${sink}: ${JSON.stringify(first)} came again as ${JSON.stringify({ id, output })}`);
  }

  /** Every broken promise, given the lines of the file sink. A message that was never acknowledged may count or not. */
  audit(lines: Output[]): string[] {
    const faults = [...this.changedRepeats];
    const filed = new Map<number, Output>();
    const states = new Map<string, Output>();
    for (const line of lines) {
      const fault = (what: string) => faults.push(`${what}: ${JSON.stringify(line)}`);
      const sent = this.sent[line.serial];
      const before = states.get(line.vehicle) ?? { serial: -1, count: 0, sum: 0, version: 1 };
      if (sent?.vehicle !== line.vehicle) fault('never sent');
      if (filed.has(line.serial)) fault('in the file twice');
      if (line.serial < before.serial) fault('out of order');
      if (line.count !== before.count + 1 || line.sum !== before.sum + line.serial) fault('wrong state');
      if (line.version < Math.max(before.version, sent?.leastVersion)) fault('handled by a replaced version');
      filed.set(line.serial, line);
      states.set(line.vehicle, line);
    }
    for (const serial of this.acknowledged) if (!filed.has(serial)) faults.push(`acknowledged but lost: ${serial}`);
    for (const [sink, received] of Object.entries(this.received)) {
      for (const serial of new Set([...filed.keys(), ...received.keys()])) {
        if (isDeepStrictEqual(received.get(serial)?.output, filed.get(serial))) continue;
        faults.push(
          `${sink} has ${JSON.stringify(received.get(serial))}, the file ${JSON.stringify(filed.get(serial))}`,
        );
      }
      const ids = new Set([...received.values()].map(({ id }) => id));
      if (ids.size < received.size) faults.push(`${sink}: different records share an id`);
      const newest = new Map<string, number>();
      for (const { output } of received.values()) {
        if (output.serial < (newest.get(output.vehicle) ?? -1)) faults.push(`${sink}: ${output.serial} out of order`);
        newest.set(output.vehicle, output.serial);
      }
    }
    return faults;
  }
}
