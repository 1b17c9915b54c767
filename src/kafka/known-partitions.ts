/**
 * The partitions whose broker knows a producer, because it has lately stored a message of it. Only there does
 * idempotence keep order. Elsewhere the broker takes a batch whatever its sequence number (KAFKA-15591), so a second
 * batch can be stored although the first has failed.
 */

/** A broker forgets a producer after a day by default, or when its last message is deleted. */
const KNOWN_MS = 60_000;

export class KnownPartitions<Partition> {
  private readonly storedAt = new Map<Partition, number>();

  add(partition: Partition): void {
    this.storedAt.set(partition, performance.now());
  }

  has(partition: Partition): boolean {
    return performance.now() - (this.storedAt.get(partition) ?? -Infinity) < KNOWN_MS;
  }

  get size(): number {
    return [...this.storedAt.keys()].filter((partition) => this.has(partition)).length;
  }
}
