/**
 * The number that this release writes into segments, checkpoints, documents, backups and Kafka's values. It reads every
 * earlier one too, which test/compatibility/ checks.
 */
export const FORMAT = 2;
