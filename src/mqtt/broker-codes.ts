/** The reason codes of MQTT 5 that the embedded broker uses. */
export const REASON = {
  success: 0,
  disconnectWithWill: 0x04,
  noSubscriptionExisted: 0x11,
  unspecified: 0x80,
  malformedPacket: 0x81,
  protocolError: 0x82,
  unsupportedVersion: 0x84,
  invalidClientId: 0x85,
  badCredentials: 0x86,
  notAuthorized: 0x87,
  serverUnavailable: 0x88,
  serverBusy: 0x89,
  shuttingDown: 0x8b,
  badAuthenticationMethod: 0x8c,
  keepaliveTimeout: 0x8d,
  sessionTakenOver: 0x8e,
  invalidFilter: 0x8f,
  invalidTopic: 0x90,
  invalidTopicAlias: 0x94,
  quotaExceeded: 0x97,
  noSharedSubscriptions: 0x9e,
  noSubscriptionIdentifiers: 0xa1,
} as const;

/** What a CONNACK of MQTT 3.1.1 says in their place. It has no word for the others. */
export const RETURN_CODE: Record<number, number | undefined> = {
  [REASON.unsupportedVersion]: 1,
  [REASON.invalidClientId]: 2,
  [REASON.serverBusy]: 3,
  [REASON.badCredentials]: 4,
};

/** Why the broker closes a client's connection. */
export class ClientFault extends Error {
  constructor(
    readonly reasonCode: number,
    message: string,
  ) {
    super(message);
  }
}
